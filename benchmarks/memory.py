"""Memory over a long run of `tiny` on Ray: `python -m benchmarks.memory --steps 1000 [key=value ...]`. Needs Linux."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import linear_regression, median

import psutil

from benchmarks.measure import tree_pss

PARTS = 10
"""The run is reported in this many parts. The first is warm-up."""


def sample_run(steps: int, overrides: list[str]) -> dict[int, float]:
    """The PSS of all the run's processes, in MB, after each step but the last."""
    samples = {}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "ragen.cli", "train", "--config-name", "tiny"]
        command += [f"trainer.total_training_steps={steps}", f"trainer.local_log_dir={folder}", *overrides]
        with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as run:
            for line in run.stdout:
                if (match := re.match(r"step +(\d+)/", line)) and int(match[1]) < steps:
                    samples[int(match[1])] = tree_pss(run) / 1e6
    if run.returncode or len(samples) < steps - 1:
        raise RuntimeError(f"The run ended after {len(samples)} steps, with status {run.returncode}.")
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--json", type=Path, help="also write every sample to this file")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    options = parser.parse_args()
    if options.steps < 2 * PARTS:
        parser.error(f"--steps must be at least {2 * PARTS}")
    samples, span = sample_run(options.steps, options.overrides), options.steps // PARTS
    for start in range(0, span * PARTS, span):
        part = [mb for step, mb in samples.items() if start < step <= start + span]
        print(f"steps {start + 1:>5} to {start + span:>5}: median {median(part):.0f} MB, highest {max(part):.0f} MB")
    warm = {step: mb for step, mb in samples.items() if step > span}
    slope = linear_regression(list(warm), list(warm.values())).slope
    print(f"After warm-up, {1000 * slope:+.1f} MB in 1,000 steps.")
    if options.json:
        options.json.write_text(json.dumps({"mb_per_step": slope, "mb": samples}))


if __name__ == "__main__":
    main()
