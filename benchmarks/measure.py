"""Run a benchmark in a process of its own and record its peak memory."""

import contextlib
import json
import os
import shlex
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

TRAIN = Path(__file__).parents[1] / "train.py"
SAMPLE_SECONDS = 0.25
MAX_CORE_SHARE = 0.015
TAIL_LINES = 30


@dataclass(frozen=True)
class Measured:
    """The highest sampled PSS of a process tree, and the JSON object that its root printed last."""

    peak_bytes: int
    result: dict[str, Any]


def run_measured(command: list[str], environment: dict[str, str]) -> Measured:
    """Run `command`, which must print a line with a JSON object. Needs Linux, for PSS."""
    peak_bytes, pipes = 0, {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "errors": "replace"}
    with psutil.Popen(command, env=os.environ | environment, **pipes) as child:
        while True:
            started = time.thread_time()
            peak_bytes = max(peak_bytes, tree_pss(child))
            # Reading PSS walks the page tables, so a large tree is sampled less often to leave it the cores.
            pause = max(SAMPLE_SECONDS, (time.thread_time() - started) / MAX_CORE_SHARE)
            with contextlib.suppress(subprocess.TimeoutExpired):
                stdout, stderr = child.communicate(timeout=pause)
                break
    if child.returncode != 0:
        raise RuntimeError(f"`{shlex.join(command)}` exited with status {child.returncode}:\n{_tail(stderr)}")
    if printed := [line for line in stdout.splitlines() if line.startswith('{"')]:
        return Measured(peak_bytes, json.loads(printed[-1]))
    raise RuntimeError(f"`{shlex.join(command)}` printed no JSON object:\n{_tail(stdout)}")


def tree_pss(root: psutil.Process) -> int:
    """PSS splits each shared page between its users, so the sum counts it once."""
    total = 0
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):  # it is exiting
                total += process.memory_full_info().pss
    return total


def _tail(text: str) -> str:
    return "\n".join(text.splitlines()[-TAIL_LINES:])
