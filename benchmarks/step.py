"""RAGEN's speed beside that of its peers: `python -m benchmarks.step --json FILE`.

Each runs alone in a fresh process, for about 100 minutes in all on two cores. Nothing else should run meanwhile.
"""

import argparse
import json
import platform
import tempfile
from pathlib import Path
from typing import Any

import torch

from benchmarks.speed import comparison, overhead
from benchmarks.speed.processes import Bench
from benchmarks.speed.random_models import QWEN_SHAPED, write_random_model
from benchmarks.speed.workloads import DTYPES, MODEL, WORKLOADS

PARTS = (*WORKLOADS, "generation", "scaling", "start-up")


def measure(part: str, bench: Bench, generators: list[str]) -> dict[str, Any]:
    if part in WORKLOADS:
        return comparison.step(bench, WORKLOADS[part], generators)
    if part == "generation":
        return comparison.generation(bench, WORKLOADS["W1"])
    return overhead.scaling(bench) if part == "scaling" else overhead.start_up(bench)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--trl", nargs="*", choices=comparison.GENERATORS, default=list(comparison.GENERATORS))
    # The optimiser's state first meets the activations in step 2, so one step would understate the memory.
    parser.add_argument("--steps", type=int, default=3, help="the median is reported (default: 3)")
    parser.add_argument("--device", choices=DTYPES, default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--model", help=f"default: {MODEL}, and on a GPU, {QWEN_SHAPED}")
    parser.add_argument("--tokenizer", default=MODEL, help=f"of {QWEN_SHAPED}, which has random weights")
    parser.add_argument("--json", type=Path, help="also write every figure to this file, part by part")
    options = parser.parse_args()
    model = options.model or (MODEL if options.device == "cpu" else QWEN_SHAPED)
    results: dict[str, Any] = {"machine": platform.platform(), "device": options.device, "model": model}
    with tempfile.TemporaryDirectory() as scratch:
        if model == QWEN_SHAPED:
            model = write_random_model(model, options.tokenizer, Path(scratch))
        for part in options.only:
            results[part] = measure(part, Bench(model, options.device, options.steps), options.trl)
            if options.json:
                options.json.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
