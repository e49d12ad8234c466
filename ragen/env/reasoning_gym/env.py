"""Plays any task of reasoning-gym.

The library itself runs in a helper process (see `library.py`). This side chooses the helper and caches its answers.
"""

import functools
import importlib.util
import json
import os
import site
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ragen.env.base import Action, BaseLanguageBasedEnv, Mode, StepResult
from ragen.env.config import require
from ragen.env.data import once_per_process
from ragen.env.holdout import draw_task
from ragen.env.isolated import MEMORY_MB, PACKAGE, GaveUp, Helper
from ragen.env.reasoning_gym.library import EVALUATING
from ragen.env.sandbox import Limits, Process, Sandbox, SandboxKind
from ragen.env.sandbox.process import PYTHON
from ragen.seeds import derive_seed, given_or_random


@dataclass
class ReasoningGymEnvConfig:
    task: str = "chain_sum"
    """The name of one of the library's generators."""
    settings: dict[str, Any] = field(default_factory=dict)
    """That generator's own settings, such as `{max_terms: 4}`."""
    partial_credit: bool = False
    """Pay the library's score. Otherwise only a full score pays, because many tasks give some credit for junk."""
    sandbox: Literal["bubblewrap", "unsafe_none"] = "bubblewrap"
    """Where those tasks run whose scorer evaluates the answer as Python."""

    def __post_init__(self) -> None:
        require(self.task != "composite", "task", self.task, "one task. To mix tasks, give each a tag")
        for name in ("seed", "size"):
            value = self.settings.get(name)
            require(name not in self.settings, f"settings.{name}", value, "left out, as RAGEN draws the tasks")


GENERATING_CPU_SECONDS = 30
SCORING_CPU_SECONDS = 5


class ReasoningProblem(NamedTuple):
    question: str
    reference: str | None
    packed_entry: str


@dataclass(frozen=True)
class GeneratorSpec:
    """A generator with its settings. It is hashable, so that the episodes of a group share what is made for one."""

    name: str
    settings: str
    sandbox: SandboxKind | None

    @classmethod
    def of(cls, config: ReasoningGymEnvConfig) -> "GeneratorSpec":
        sandbox = config.sandbox if config.task in EVALUATING else None
        return cls(config.task, json.dumps(config.settings, sort_keys=True, default=str), sandbox)


@functools.lru_cache(4096)
def generate(task: GeneratorSpec, seed: int) -> ReasoningProblem:
    return ReasoningProblem(*_call(task, "generate", [seed], GENERATING_CPU_SECONDS))


@functools.lru_cache(1024)
def score(task: GeneratorSpec, problem: ReasoningProblem, answer: str) -> float | None:
    """None where the answer cannot be scored."""
    try:
        return _call(task, "score", [answer, problem.packed_entry], SCORING_CPU_SECONDS)
    except GaveUp:
        return None


def _call(task: GeneratorSpec, method: str, arguments: list[Any], cpu_seconds: float) -> Any:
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


MAX_ANSWER_LENGTH = 50_000


class ReasoningGymEnv(BaseLanguageBasedEnv):
    """One attempt at a question of reasoning-gym. A full score from the library is a success."""

    config: ReasoningGymEnvConfig

    def __init__(self, config: ReasoningGymEnvConfig | None = None) -> None:
        super().__init__(config or ReasoningGymEnvConfig())
        self._task = GeneratorSpec.of(self.config)
        self.reset(seed=0)

    def reset(self, seed: int | None = None, mode: Mode | None = None) -> str:
        seed = given_or_random(seed)
        self._problem = draw_task(self._generate, lambda problem: problem.question, seed, mode)
        self._answered = self._solved = False
        return self.render()

    def _generate(self, seed: int) -> ReasoningProblem:
        return generate(self._task, derive_seed("reasoning_gym", seed) % 2**32)

    def step(self, action: Action) -> StepResult:
        answer = action.strip() if isinstance(action, str) else ""
        given = None
        if not self._answered and 0 < len(answer) <= MAX_ANSWER_LENGTH:
            given = score(self._task, self._problem, answer)
        self._answered, self._solved = True, self._solved or given == 1
        reward = (given or 0.0) if self.config.partial_credit else float(given == 1)
        info = {
            "success": self._solved,
            "action_is_valid": given is not None,
            "action_is_effective": reward > 0,
            "score": given or 0.0,
        }
        return self.render(), reward, True, info

    def render(self) -> str:
        return self._problem.question.strip()

    def legend(self) -> str:
        return "Give only the final answer, in the form that the question asks for."

    def task_key(self) -> str:
        return self._problem.question

    def solve(self) -> list[str] | None:
        if self._answered:
            return [] if self._solved else None
        return None if self._problem.reference is None else [self._problem.reference]


if __name__ == "__main__":
    from ragen.env.play import play

    play("ReasoningGym")
