"""A training step of RAGEN beside one of TRL's GRPOTrainer: `python -m benchmarks.step --json FILE`.

Each runs alone in a fresh process. Nothing else should run on the machine meanwhile.
"""

import argparse
import json
import platform
import sys
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.measure import run_measured
from benchmarks.workloads import WORKLOADS


def measure(trainer: str, workload: str, steps: int) -> dict[str, Any]:
    print(f"{workload}: timing {steps} steps of {trainer}", file=sys.stderr)
    run = run_measured(
        [sys.executable, "-m", f"benchmarks.{trainer}_step", f"--workload={workload}", f"--steps={steps}"]
    )
    return {"seconds": median(run.result["step_seconds"]), "peak_gb": run.peak_bytes / 1e9, **run.result}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=["W1"])
    # The optimiser's state first meets the activations in step 2, so one step would understate the memory.
    parser.add_argument("--steps", type=int, default=2, help="the median is reported (default: 2)")
    parser.add_argument("--json", type=Path, help="also write every figure to this file")
    options = parser.parse_args()
    results: dict[str, Any] = {"machine": platform.platform()}
    for name in options.workloads:
        ours, theirs = (measure(trainer, name, options.steps) for trainer in ("ragen", "trl"))
        speedup, memory = theirs["seconds"] / ours["seconds"], ours["peak_gb"] / theirs["peak_gb"]
        results[name] = {"speedup": speedup, "memory_ratio": memory, "ragen": ours, "trl": theirs}
        for label, figures in (("RAGEN", ours), ("TRL", theirs)):
            print(f"{name}  {label:5}  {figures['seconds']:6.1f} s a step  {figures['peak_gb']:.2f} GB peak")
        print(f"{name}  {speedup:.1f}x faster, with {memory:.2f}x the memory")
        if options.json:
            options.json.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
