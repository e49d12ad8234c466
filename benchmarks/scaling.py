"""How time and memory grow with ten times the rows, the observation's length, the turns and a run's steps. Needs Linux.

    python -m benchmarks.scaling [--only WORD] [--json FILE]

Each job runs in a process of its own, after a small one of its kind that loads the libraries. So the figures are the
job's own: its time, and how far it raised the process's peak memory. The model is `tiny`'s, with one layer.
"""

import argparse
import contextlib
import json
import random
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import ragen
from benchmarks.measure import run_measured
from ragen.engine.interface import Request
from ragen.env.base import BaseEnv
from ragen.llm_agent.agent_proxy import LLMAgentProxy
from ragen.model.tokenizer import load_tokenizer
from ragen.rollout import Reply
from ragen.tracking.console import aligned
from ragen.tracking.reading import read_metrics
from ragen.tracking.run_folder import RunFolder

Job = Callable[[], object]

SMALL = [
    "trainer={launcher: inline, device: cpu, logger: [], experiment_name: run, total_training_steps: 1}",
    "trainer={val_before_train: false, test_freq: 0}",
    "actor_rollout_ref.model.override_config={num_hidden_layers: 1}",
    "es_manager={train: {env_groups: 4, group_size: 4}, val: {env_groups: 16}}",
    "ppo_mini_batch_size=16",
]
WORDS = ["apples", "boxes", "each", "friend", "gives", "has", "how", "many", "more", "sells", "than", "week"]


def text_of(rng: random.Random, length: int) -> str:
    return " ".join(rng.choices(WORDS, k=length // 3))[:length]


class Reader(BaseEnv):
    """Shows a new text in each turn, and never ends an episode itself."""

    def reset(self, seed: int | None = None) -> None:
        self._rng = random.Random(seed)
        self._text = text_of(self._rng, self.config["length"])

    def legal_actions(self) -> list[str]:
        return ["a", "b"]

    def render(self) -> str:
        return self._text

    def step(self, action: str) -> tuple[str, float, bool, dict[str, Any]]:
        self._text = text_of(self._rng, self.config["length"])
        return "", float(action == "a"), False, {"success": False}


class FixedEngine:
    """It costs nothing, so what is measured is RAGEN's own work."""

    def __init__(self, tokens: list[int]) -> None:
        self._tokens = tokens

    async def generate(self, request: Request) -> Reply:
        reply = Reply(finish_reason="stop")
        for token in self._tokens:
            reply.append(token, -1.0)
        return reply

    def join(self, episodes: int) -> None:
        pass

    def leave(self) -> None:
        pass


def playing(tag: str) -> str:
    return f"es_manager={{train: {{env_configs: {{tags: [{tag}]}}}}, val: {{env_configs: {{tags: [{tag}]}}}}}}"


def on_rows(rows: int, key: str) -> list[str]:
    rng = random.Random(0)
    tasks = ({"question": f"{n}: {text_of(rng, 240)}", "answer": f"{text_of(rng, 280)}\n#### {n}"} for n in range(rows))
    Path("rows.jsonl").write_text("".join(json.dumps(task) + "\n" for task in tasks))
    own = f"custom_envs.GSM8K.env_config.{key}=rows.jsonl", "actor_rollout_ref.rollout.response_length=4"
    return [*SMALL, playing("GSM8K"), "agent_proxy={max_turn: 1, constrain_actions: false}", *own]


def reading(length: int, turns: int, history: bool = True) -> list[str]:
    entry = (
        f"{{env_type: 'benchmarks.scaling:Reader', max_actions_per_traj: {turns}, env_config: {{length: {length}}}}}"
    )
    return [
        *SMALL,
        playing("Reader"),
        f"custom_envs.Reader={entry}",
        f"agent_proxy={{max_turn: {turns}, without_history: {not history}}}",
        f"actor_rollout_ref.rollout.max_model_len={(length + 60) * (turns if history else 1) + 100}",
    ]


def training(overrides: list[str]) -> Job:
    return lambda: ragen.train("tiny", overrides)


def scoring(rows: int) -> Job:
    overrides = [*on_rows(rows, "val_data_path"), "es_manager.val.env_groups=all"]
    return lambda: ragen.evaluate("tiny", overrides)


def without_model(overrides: list[str]) -> Job:
    config = ragen.load_config("tiny", [*overrides, "agent_proxy.constrain_actions=false"])
    tokenizer = load_tokenizer(config.actor_rollout_ref.model)
    engine = FixedEngine(tokenizer.encode("a</answer>", add_special_tokens=False))

    def job() -> None:
        with contextlib.closing(LLMAgentProxy(config, engine, tokenizer)) as proxy:
            groups = proxy.rollout()
        assert all(len(e.turns) == config.agent_proxy.max_turn for group in groups for e in group.episodes)
        RunFolder(config).log_episodes("train", 1, groups)

    return job


def using_long_run(steps: int) -> Job:
    """One real step is copied over and over to make the run."""
    run = ragen.train("tiny", [*SMALL, "trainer.test_freq=1"]).run_dir
    [line], files = read_metrics(run), list(run.glob("episodes/*"))
    (run / "metrics.jsonl").write_text("".join(json.dumps(line | {"step": n + 1}) + "\n" for n in range(steps)))
    for step in range(2, steps + 1):
        for file in files:
            shutil.copyfile(file, file.with_stem(file.stem.replace("_1", f"_{step}")))
    state = (run / "global_step_1").rename(run / f"global_step_{steps}") / "state"
    (state / "trainer.json").write_text(json.dumps(json.loads((state / "trainer.json").read_text()) | {"step": steps}))
    (state / "digests.json").unlink()

    def job() -> None:
        ragen.train(str(run), [f"trainer.total_training_steps={steps + 1}"])
        ragen.evaluate(str(run))
        str(ragen.compare(run))
        ragen.report(run)

    return job


class Workload(NamedTuple):
    usual: int
    prepare: Callable[[int], Job]
    needs: str = "10"
    """How many times longer ten times the size must take. Attention is in the square of a context."""


WORKLOADS = {
    "rows: read them, and train a step": Workload(7_500, lambda n: training(on_rows(n, "data_path"))),
    "rows: evaluate them all": Workload(1_319, scoring),
    "observation: a rollout with no model": Workload(2_000, lambda n: without_model(reading(n, turns=5))),
    "observation: train a step": Workload(200, lambda n: training(reading(n, turns=3)), "10 to 100"),
    "turns: a rollout with no model": Workload(30, lambda n: without_model(reading(100, turns=n))),
    "turns: train a step, without history": Workload(10, lambda n: training(reading(100, turns=n, history=False))),
    "turns: train a step, with all history": Workload(5, lambda n: training(reading(100, turns=n)), "10 to 100"),
    "steps: resume, evaluate, compare and report": Workload(200, using_long_run),
}


def megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def measure_here(name: str, size: int) -> dict[str, float]:
    workload = WORKLOADS[name]
    for own_size in (max(2, workload.usual // 20), size):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            job = workload.prepare(own_size)
            Path("/proc/self/clear_refs").write_text("5")  # the peak starts afresh
            held, started = megabytes("VmRSS"), time.perf_counter()
            job()
            figures = {"seconds": time.perf_counter() - started, "megabytes": megabytes("VmHWM") - held}
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="", metavar="WORD", help="run the jobs that have this in their names")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    parser.add_argument("--here", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        print(json.dumps(measure_here(options.here[0], int(options.here[1]))))
        return
    results, rows = {}, [["job", "size", "seconds", "times", "needs", "MB"]]
    for name, workload in ((name, workload) for name, workload in WORKLOADS.items() if options.only in name):
        command = [sys.executable, "-m", "benchmarks.scaling", "--here", name]
        sizes = workload.usual, 10 * workload.usual
        usual, tenfold = (run_measured([*command, str(size)], {}).result for size in sizes)
        results[name] = {"size": workload.usual, "usual": usual, "tenfold": tenfold}
        seconds, memory = ((usual[key], tenfold[key]) for key in ("seconds", "megabytes"))
        row = "{:,} to {:,}".format(*sizes), "{:.2f} to {:.2f}".format(*seconds), f"{seconds[1] / seconds[0]:.1f}"
        rows.append([name, *row, workload.needs, "{:.0f} to {:.0f}".format(*memory)])
    print(aligned(rows))
    if options.json:
        options.json.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
