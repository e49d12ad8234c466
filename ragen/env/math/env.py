"""The settings and the rules that the math environments share."""

import functools
from dataclasses import dataclass
from typing import Literal

from ragen.env.base import Action, BaseLanguageBasedEnv, Mode, StepResult
from ragen.env.data import DatasetConfig, Tasks
from ragen.env.extras import import_extra
from ragen.env.math.checker import grade
from ragen.env.math.data import load_problems
from ragen.env.math.problems import MathProblem, Template, generate_problem
from ragen.env.math.values import DecimalMark
from ragen.seeds import given_or_random


@dataclass(kw_only=True)
class MathEnvConfig(DatasetConfig):
    """A dataset has the columns `question` and `answer`, and may have `original_question`."""

    decimal_mark: Literal[DecimalMark, None] = None
    """What the file's answers put before decimals. With none it is a point, and answers like 1,5 are refused."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.data_path is None:
            self.refuse_without_data("decimal_mark")


class MathEnv(BaseLanguageBasedEnv):
    """A right answer ends the episode, and pays 2^-n after n wrong ones. The tag's budget limits the attempts."""

    config: MathEnvConfig
    name: str
    templates: tuple[Template, ...]
    """What problems are generated from, where there is no dataset."""

    def __init__(self, config: MathEnvConfig) -> None:
        super().__init__(config)
        import_extra("latex2sympy2_extended", "math")  # only the helper uses it, but its absence should show at once
        generate = functools.partial(generate_problem, self.templates)
        self._tasks = Tasks(
            config, lambda data: load_problems(data, config.decimal_mark), generate, MathProblem.family, self.name
        )
        self.reset(seed=0)

    def reset(self, seed: int | None = None, mode: Mode | None = None) -> str:
        self._problem = self._tasks.pick(given_or_random(seed), mode)
        self._misses, self._solved = 0, False
        return self.render()

    def step(self, action: Action) -> StepResult:
        problem = self._problem
        verdict = grade(action, problem.full_label(), problem.question) if isinstance(action, str) else None
        reward, counts = 0.0, not self._solved
        if counts and verdict:
            reward, self._solved = 0.5**self._misses, True
        elif counts:
            self._misses += 1
        is_valid = verdict is not None
        info = {"success": self._solved, "action_is_valid": is_valid, "action_is_effective": is_valid and counts}
        return self.render(), reward, self._solved, info

    def render(self) -> str:
        if self._solved or not self._misses:
            return self._problem.question
        return f"{self._problem.question}\nAttempt {self._misses} was wrong."

    def legend(self) -> str:
        return "Write one exact result: a number such as 12, 0.5 or 2/3, or a formula in LaTeX."

    def task_key(self) -> str:
        return self._problem.key()

    def solve(self) -> list[str]:
        return [] if self._solved else [self._problem.label]
