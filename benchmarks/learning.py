"""The recipes that beat chance, beside what needs no learning: `python -m benchmarks.learning --json FILE`.

A preset was tuned on its validation tasks. So its last checkpoint is tested on as many other held-out tasks: those that
a validation twice as large would add. The untrained model plays them too, which gives the gain and its 95% interval,
paired by task. Each command is timed whole, so nothing else should run on its cores meanwhile.
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import ragen
from benchmarks.baselines import baselines
from benchmarks.measure import TRAIN
from ragen.runtime.paired import SUFFIX, LabelledScores, pair, read_scores
from ragen.tracking.console import aligned
from ragen.tracking.reading import read_metrics

PRESETS = ["tiny-sokoban", "tiny-frozen-lake", "smol-frozen-lake", "smol-frozen-lake-sft"]
TRIES = 4
"""Of each test task."""


def train(preset: str, overrides: list[str], run: Path) -> float:
    """It returns the minutes that the command took."""
    named = [
        f"trainer.local_log_dir={run.parent}",
        f"trainer.experiment_name={run.name}",
        "trainer.resume_mode=disable",
    ]
    started = time.perf_counter()
    subprocess.run([sys.executable, TRAIN, "--config-name", preset, *overrides, *named], stdout=sys.stderr, check=True)
    return (time.perf_counter() - started) / 60


def scores_on_test_tasks(config_name: str, overrides: list[str], episodes: Path) -> LabelledScores:
    tuned_on = ragen.load_config(config_name, overrides).es_manager.val.env_groups
    sizes = f"es_manager.val={{env_groups: {2 * tuned_on}, group_size: {TRIES}}}"
    output = f"output={{dir: '{episodes.parent}', filename: {episodes.name}, append_timestamp: false}}"
    with contextlib.redirect_stdout(sys.stderr):
        ragen.evaluate(config_name, [*overrides, sizes, output])
    scores = {
        tag: {task: score for task, score in tasks.items() if score.group >= tuned_on}
        for tag, tasks in read_scores(episodes.with_suffix(SUFFIX)).items()
    }
    return LabelledScores(episodes.stem, scores)


def one_seed(preset: str, overrides: list[str], run: Path) -> dict[str, float]:
    minutes = train(preset, overrides, run)
    untrained = scores_on_test_tasks(preset, overrides, run / "untrained.jsonl")
    (change,) = pair(untrained, scores_on_test_tasks(str(run), [], run / "trained.jsonl")).rows
    return {
        "validation": read_metrics(run)[-1]["val-env/success"],
        "tasks": change.tasks,
        "untrained": change.first_success,
        "trained": change.second_success,
        "gain": change.difference,
        "low": change.low,
        "high": change.high,
        "minutes": minutes,
    }


def measure(preset: str, overrides: list[str], seeds: list[int], folder: Path) -> dict[str, Any]:
    runs = {
        seed: one_seed(preset, [*overrides, f"trainer.seed={seed}"], folder / f"{preset}-seed-{seed}") for seed in seeds
    }
    config = ragen.load_config(preset, overrides)
    unlearnt = baselines(config, skipped=config.es_manager.val.env_groups)
    return {"mean": statistics.fmean(run["trained"] for run in runs.values()), **unlearnt, "seeds": runs}


def tables(results: dict[str, dict[str, Any]]) -> str:
    of_run = "validation", "untrained", "trained", "gain", "low", "high", "minutes"
    runs = [
        [preset, str(seed), *(f"{run[name]:.3f}" for name in of_run)]
        for preset, result in results.items()
        for seed, run in result["seeds"].items()
    ]
    of_preset = "mean", "random", "fixed", "fixed_with_hindsight", "best_possible"
    presets = [[preset, *(f"{result[name]:.3f}" for name in of_preset)] for preset, result in results.items()]
    return f"{aligned([['', 'seed', *of_run], *runs])}\n\n{aligned([['', *of_preset], *presets])}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--only", nargs="+", choices=PRESETS, default=PRESETS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--folder", type=Path, default=Path("results/learning"), help="it must not hold these runs yet")
    parser.add_argument("--json", type=Path, help="also write every figure to this file, preset by preset")
    options = parser.parse_args()
    results: dict[str, dict[str, Any]] = {}
    for preset in options.only:
        results[preset] = measure(preset, options.overrides, options.seeds, options.folder)
        if options.json:
            options.json.write_text(json.dumps(results, indent=2))
    print(tables(results))


if __name__ == "__main__":
    main()
