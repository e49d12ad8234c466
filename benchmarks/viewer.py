"""How soon each page of `ragen ui` opens on a long run, and the server's peak memory. Needs Linux and Chromium.

    python -m benchmarks.viewer [--steps 2000] [--keep FOLDER]

A few real steps of league tic-tac-toe, mixed with Sokoban, are copied over and over to make the run. Its
checkpoint is evaluated twice, at two temperatures.
"""

import argparse
import contextlib
import json
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

import ragen
from ragen.tracking.console import aligned
from ragen.tracking.reading import read_metrics

REAL_STEPS = 10
REPEATS = 3
MIX = "{env_groups: 16, group_size: 8, env_configs: {tags: [TicTacToeDuel, SimpleSokoban], n_groups: [2, 14]}}"
VALIDATION = "{env_groups: 128, group_size: 1, env_configs: {tags: [SimpleSokoban], n_groups: null}}"
OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
_UNTIL_PAINTED = """async (sign) => {
  while (!document.querySelector(`main ${sign}`)) await new Promise(requestAnimationFrame);
  await new Promise(requestAnimationFrame);
  return performance.now();
}"""


def pages(steps: int) -> dict[str, tuple[str, str]]:
    """The address of each, and what is there once it has opened."""
    at = f"run=long&mode=train&step={steps // 2}"
    return {
        "runs": ("", "a.open"),
        "curves": ("curves?run=long", ".plot canvas"),
        "episodes": ("episodes?run=long", "a.open"),
        "episodes of a step": (f"episodes?{at}", ".chip"),
        "episodes, filtered": ("episodes?run=long&tag=SimpleSokoban&outcome=success&min_reward=5", "a.open"),
        "episodes, in flat groups": ("episodes?run=long&problem=flat", "[role=status]"),
        "episodes, with no match": ("episodes?run=long&text=nowhere", "[role=status]"),
        "group": (f"group?{at}&group=5", ".board"),
        "replay": (f"episode?{at}&line=100", ".board"),
        "task": ("task?run=long&tag=SimpleSokoban&seed={seed}", ".board"),
        "compare two steps": ("compare?first=long", ".scores"),
        "evaluation": ("evaluation?run=eval/cool.jsonl", ".scores"),
        "episodes of an evaluation": ("episodes?run=eval/cool.jsonl", "a.open"),
        "compare two evaluations": ("compare?first=eval/cool.jsonl&second=eval/warm.jsonl", ".board"),
        "league": ("league?run=long", ".plot canvas"),
        "play": ("play", ".primary:enabled"),
    }


def make_run(folder: Path, steps: int) -> Path:
    overrides = [f"es_manager.train={MIX}", f"es_manager.val={VALIDATION}", "agent_proxy.max_turn=10"]
    overrides += [f"trainer.local_log_dir={folder}", "trainer.experiment_name=long", "trainer.launcher=inline"]
    overrides += [f"trainer.total_training_steps={REAL_STEPS}", f"trainer.test_freq={REAL_STEPS}"]
    run = ragen.train("tic-tac-toe-league", overrides).run_dir
    for name, temperature in (("cool", 0.5), ("warm", 1.0)):
        output = f"output={{dir: '{folder / 'eval'}', filename: {name}.jsonl, append_timestamp: false}}"
        ragen.evaluate(str(run), [output, f"actor_rollout_ref.rollout.val_kwargs.temperature={temperature}"])
    real = read_metrics(run)[-REAL_STEPS:]
    files = {line["step"]: list(run.glob(f"episodes/*_step_{line['step']}.*")) for line in real}
    with (run / "metrics.jsonl").open("a") as metrics:
        for step in range(REAL_STEPS + 1, steps + 1):
            rounds, model = (step - 1) // REAL_STEPS, real[(step - 1) % REAL_STEPS]
            clock = model["timing_s/total"] + rounds * real[-1]["timing_s/total"]
            print(json.dumps(model | {"step": step, "timing_s/total": clock}), file=metrics)
            for file in files[model["step"]]:
                shutil.copyfile(file, file.with_stem(file.stem.replace(f"_{model['step']}", f"_{step}")))
    return run


@contextlib.contextmanager
def serving(folder: Path) -> Iterator[tuple[str, int]]:
    """A new server's address and process id."""
    command = [sys.executable, "-m", "ragen.cli", "ui", str(folder), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            yield re.search(r"http://\S+", server.stdout.readline())[0], server.pid
        finally:
            server.terminate()


def seconds_to_open(browser: Browser, address: str, sign: str) -> float:
    """In a browser with nothing cached, until a frame with `sign` has been painted."""
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(address, wait_until="commit")
        return page.evaluate(_UNTIL_PAINTED, sign) / 1000


def peak_megabytes(pid: int) -> float:
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6


def measure(browser: Browser, run: Path, steps: int) -> None:
    seed = json.loads((run / "episodes" / "val_step_0.jsonl").read_text().partition("\n")[0])["seed"]
    routes = {name: (f"#/{route.format(seed=seed)}", sign) for name, (route, sign) in pages(steps).items()}
    rows = [["page", "median s", "slowest s"]]
    for name, (route, sign) in routes.items():
        times = []
        for _ in range(REPEATS):
            with serving(run.parent) as (url, _):
                urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).close()  # until it is up
                times.append(seconds_to_open(browser, url + route, sign))
        rows.append([name, f"{statistics.median(times):.2f}", f"{max(times):.2f}"])
    print(aligned(rows))
    with serving(run.parent) as (url, pid):
        for route, sign in routes.values():
            seconds_to_open(browser, url + route, sign)
        search = seconds_to_open(browser, url + routes["episodes, with no match"][0], "[role=status][aria-busy=false]")
        print(f"A search of every reply ends after {search:.1f} s. The server's peak is {peak_megabytes(pid):.0f} MB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="make the run here, or use the one that is here")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        run = folder / "long" if (folder / "long").exists() else make_run(folder, options.steps)
        files = list(run.glob("episodes/*.jsonl"))
        episodes, size = sum(file.read_bytes().count(b"\n") for file in files), sum(f.stat().st_size for f in files)
        print(f"\n{options.steps:,} steps, with {episodes:,} episodes in {size / 1e6:,.0f} MB of text\n")
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
            measure(browser, run, options.steps)


if __name__ == "__main__":
    main()
