"""This process's side of reasoning-gym: which helper runs a task, and what it has answered already."""

import functools
import importlib.util
import json
import os
import site
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ragen.env.data import once_per_process
from ragen.env.isolated import MEMORY_MB, PACKAGE, GaveUp, Helper
from ragen.env.reasoning_gym.config import ReasoningGymEnvConfig
from ragen.env.reasoning_gym.guards import EVALUATING
from ragen.env.sandbox import Limits, Process, Sandbox, SandboxKind
from ragen.env.sandbox.process import PYTHON

GENERATING_CPU_SECONDS = 30
SCORING_CPU_SECONDS = 5


class Problem(NamedTuple):
    question: str
    reference: str | None
    packed_entry: str


@dataclass(frozen=True)
class Task:
    """A generator with its settings. It is hashable, so that the episodes of a group share what is made for one."""

    name: str
    settings: str
    sandbox: SandboxKind | None

    @classmethod
    def of(cls, config: ReasoningGymEnvConfig) -> "Task":
        sandbox = config.sandbox if config.task in EVALUATING else None
        return cls(config.task, json.dumps(config.settings, sort_keys=True, default=str), sandbox)


@functools.lru_cache(4096)
def generate(task: Task, seed: int) -> Problem:
    return Problem(*_call(task, "generate", [seed], GENERATING_CPU_SECONDS))


@functools.lru_cache(1024)
def score(task: Task, problem: Problem, answer: str) -> float | None:
    """None where the answer cannot be scored."""
    try:
        return _call(task, "score", [answer, problem.packed_entry], SCORING_CPU_SECONDS)
    except GaveUp:
        return None


def _call(task: Task, method: str, arguments: list[Any], cpu_seconds: float) -> Any:
    target = ["ragen.env.reasoning_gym.library:Generator", task.name, json.loads(task.settings)]
    return helper_for(task.sandbox).call(target, method, arguments, cpu_seconds)


@once_per_process
def helper_for(kind: SandboxKind | None) -> Helper:
    """A sandboxed helper can read the installed packages and RAGEN's own code, and nothing else of the user's."""
    if kind is None:
        return Helper()
    library = importlib.util.find_spec("reasoning_gym")
    own = [PACKAGE, *([Path(library.origin).parent] if library and library.origin else [])]
    installed = [path for path in map(Path, [*site.getsitepackages(), site.getusersitepackages()]) if path.is_dir()]
    # Well above the helper's own limit, so that a greedy answer ends its call and not the helper.
    sandbox = Sandbox(kind, Limits(memory_mb=2 * MEMORY_MB), readable=[*installed, *own])
    path = os.pathsep.join(map(str, [*(package.parent for package in own), *installed]))

    def start(arguments: Sequence[str], env: Mapping[str, str]) -> Process:
        return sandbox.start([PYTHON, "-S", *arguments], {**env, "PYTHONPATH": path})

    return Helper(start)
