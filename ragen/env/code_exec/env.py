"""The CodeExec environment: write a program that passes hidden tests."""

import sys
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from ragen.env.base import Action, BaseLanguageBasedEnv, Mode, StepResult
from ragen.env.code_exec.generator import generate_problem
from ragen.env.code_exec.judge import Judge, JudgeResult, extract_program
from ragen.env.code_exec.problems import CodeProblem, load_problems
from ragen.env.config import Penalty, Seconds, require
from ragen.env.data import DatasetConfig, Tasks
from ragen.env.sandbox import Limits, Sandbox, SandboxKind
from ragen.seeds import given_or_random

MIN_MEMORY_MB = 32
"""Python itself needs a part of this."""


@dataclass(kw_only=True)
class CodeExecEnvConfig(DatasetConfig):
    """A dataset has `question` and `input_output`, and any of `solutions`, `starter_code`, `difficulty`."""

    sandbox: SandboxKind = "bubblewrap"
    seconds_per_test: Seconds = 5.0
    memory_mb: Annotated[int, Field(ge=MIN_MEMORY_MB)] = 256
    partial_credit: bool = False
    """Pay the share of the tests that pass, instead of all or nothing."""
    compile_failure_reward: Penalty = -0.1
    """Also for an empty answer."""
    difficulties: list[str] | None = None
    """Keep only the rows whose `difficulty` is one of these."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.difficulties != [], "difficulties", self.difficulties, "a list of names, or null for all rows")
        if self.data_path is None:
            self.refuse_without_data("difficulties")


class CodeExecEnv(BaseLanguageBasedEnv):
    """One attempt at a Python program that prints the expected output for each hidden input."""

    config: CodeExecEnvConfig

    def __init__(self, config: CodeExecEnvConfig | None = None) -> None:
        super().__init__(config := config or CodeExecEnvConfig())
        Sandbox(config.sandbox)  # so that a missing bubblewrap stops the run before any reply is sampled
        limits = Limits(seconds=config.seconds_per_test, memory_mb=config.memory_mb)
        self._judge = Judge(config.sandbox, limits, run_all=config.partial_credit)
        wanted = tuple(config.difficulties or ())
        self._tasks = Tasks(
            config, lambda data: load_problems(data, wanted), generate_problem, CodeProblem.key, "CodeExec"
        )
        self.reset(seed=0)

    def reset(self, seed: int | None = None, mode: Mode | None = None) -> str:
        self._problem = self._tasks.pick(given_or_random(seed), mode)
        self._verdict: JudgeResult | None = None
        return self.render()

    def step(self, action: Action) -> StepResult:
        is_first = self._verdict is None
        verdict = self._verdict = self._verdict or self._verdict_on(action if isinstance(action, str) else "")
        info = {
            "success": verdict.failure is None,
            "action_is_valid": is_first and verdict.compiled,
            "action_is_effective": is_first and verdict.passed > 0,
            "tests_passed": verdict.passed / len(self._problem.cases),
            "verdict": verdict.failure or "accepted",
            "stderr": verdict.stderr,
        }
        return self.render(), self._reward(verdict) if is_first else 0.0, True, info

    def render(self) -> str:
        ending = "" if self._verdict is None else f"\n\nVerdict: {self._verdict.failure or 'accepted'}"
        return self._problem.text() + ending

    def legend(self) -> str:
        return (
            f"The program runs on hidden tests, in Python {sys.version_info.major}.{sys.version_info.minor} with only "
            f"its standard library, within {self.config.seconds_per_test:g} s and {self.config.memory_mb} MB for each. "
            "It must print the result and nothing else."
        )

    def task_key(self) -> str:
        return self._problem.key()

    def solve(self) -> list[str] | None:
        """A file's solutions are judged first, since they may need another Python or other libraries."""
        if self._verdict is not None:
            return [] if self._verdict.failure is None else None
        for solution in self._problem.solutions:
            if not self.config.datasets() or self._verdict_on(solution).failure is None:
                return [extract_program(solution)]
        return None

    def _verdict_on(self, answer: str) -> JudgeResult:
        return self._judge(extract_program(answer), self._problem.cases)

    def _reward(self, verdict: JudgeResult) -> float:
        if not verdict.compiled:
            return self.config.compile_failure_reward
        if self.config.partial_credit:
            return verdict.passed / len(self._problem.cases)
        return float(verdict.failure is None)


if __name__ == "__main__":
    from ragen.env.play import play

    play("CodeExec")
