"""The recipes that beat chance, beside what needs no learning: `python -m benchmarks.learning --json FILE`.

Each command runs alone on Ray, and is timed whole. Nothing else should run on the machine meanwhile.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import ragen
from benchmarks.baselines import baselines
from benchmarks.measure import TRAIN
from ragen.settings.stored import checkpoints_in
from ragen.tracking.console import aligned
from ragen.tracking.reading import read_metrics

RECIPES = {
    "tiny-sokoban": ["tiny-sokoban"],
    "tiny-frozen-lake": ["tiny-frozen-lake"],
    "smol-frozen-lake": ["smol-frozen-lake-sft", "smol-frozen-lake"],
}
"""Each preset starts from the checkpoint of the one before it."""


def train(preset: str, overrides: list[str], run: Path) -> dict[str, Any]:
    named = [
        f"trainer.local_log_dir={run.parent}",
        f"trainer.experiment_name={run.name}",
        "trainer.resume_mode=disable",
    ]
    started = time.perf_counter()
    subprocess.run([sys.executable, TRAIN, "--config-name", preset, *overrides, *named], stdout=sys.stderr, check=True)
    minutes, (first, *_, last) = (time.perf_counter() - started) / 60, read_metrics(run)
    [low] = [name for name in last if name.endswith("/success_low")]
    return {
        "before": first["val-env/success"],
        "after": last["val-env/success"],
        "low": last[low],
        "high": last[low.replace("_low", "_high")],
        "minutes": minutes,
    }


def follow(presets: list[str], overrides: list[str], folder: Path) -> dict[str, dict[str, Any]]:
    results, start = {}, []
    for preset in presets:
        results[preset] = train(preset, [*overrides, *start], folder / preset)
        start = [f"model_path={checkpoints_in(folder / preset)[-1] / 'actor'}"]
    unlearnt = baselines(ragen.load_config(presets[-1], overrides))
    return {preset: result | unlearnt for preset, result in results.items()}


def table(results: dict[str, dict[str, Any]]) -> str:
    columns = "before", "after", "low", "high", "random", "fixed", "fixed_with_hindsight", "best_possible", "minutes"
    rows = [[preset, *(f"{result[name]:.3f}" for name in columns)] for preset, result in results.items()]
    return aligned([["", *columns], *rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--only", nargs="+", choices=RECIPES, default=list(RECIPES))
    parser.add_argument("--folder", type=Path, default=Path("results/learning"), help="it must not hold these runs yet")
    parser.add_argument("--json", type=Path, help="also write every figure to this file, recipe by recipe")
    options = parser.parse_args()
    results: dict[str, dict[str, Any]] = {}
    for recipe in options.only:
        results |= follow(RECIPES[recipe], options.overrides, options.folder)
        if options.json:
            options.json.write_text(json.dumps(results, indent=2))
    print(table(results))


if __name__ == "__main__":
    main()
