"""The Countdown environment: combine the given numbers into a target."""

import random
from dataclasses import dataclass
from pathlib import Path

from ragen.env.arithmetic import ExpressionError, evaluate_basic
from ragen.env.base import Action, BaseLanguageBasedEnv, Mode, StepResult
from ragen.env.countdown.puzzles import CountdownPuzzle, generate_puzzle, load_puzzles
from ragen.env.data import DatasetConfig, Tasks
from ragen.seeds import given_or_random


@dataclass(kw_only=True)
class CountdownEnvConfig(DatasetConfig):
    """A dataset has the columns `nums` and `target`."""

    train_path: str | Path | None = None
    """Another name for `data_path`."""
    signed_sums_only: bool = False
    """Keep only the rows that + and - alone can solve, as the original RAGEN does. `max_instances` counts all rows."""

    def __post_init__(self) -> None:
        self.adopt("train_path")
        super().__post_init__()
        if self.data_path is None:
            self.refuse_without_data("signed_sums_only")


FULL_REWARD = 1.0
RIGHT_NUMBERS_REWARD = 0.1


class CountdownEnv(BaseLanguageBasedEnv):
    """One attempt at an expression that uses each number once and equals the target."""

    config: CountdownEnvConfig

    def __init__(self, config: CountdownEnvConfig | None = None) -> None:
        super().__init__(config or CountdownEnvConfig())
        sums_only = self.config.signed_sums_only
        self._tasks = Tasks(
            self.config, lambda data: load_puzzles(data, sums_only), generate_puzzle, CountdownPuzzle.key, "Countdown"
        )
        self.reset(seed=0)

    def reset(self, seed: int | None = None, mode: Mode | None = None) -> str:
        self._puzzle = self._tasks.pick(given_or_random(seed), mode)
        self._answered = self._solved = False
        return self.render()

    def step(self, action: Action) -> StepResult:
        text = action if isinstance(action, str) else ""
        try:
            is_valid, hits_target = True, evaluate_basic(text) == self._puzzle.target
        except ZeroDivisionError:
            is_valid, hits_target = True, False
        except ExpressionError:
            is_valid, hits_target = False, False
        reward = 0.0
        if not self._answered and self._puzzle.uses_its_numbers(text):
            reward = FULL_REWARD if hits_target else RIGHT_NUMBERS_REWARD
            self._solved = hits_target
        self._answered = True
        info = {"success": self._solved, "action_is_valid": is_valid, "action_is_effective": reward > 0}
        return self.render(), reward, True, info

    def render(self) -> str:
        return f"Target: {self._puzzle.target}\nNumbers: {', '.join(map(str, self._puzzle.numbers))}"

    def task_key(self) -> str:
        return self._puzzle.key()

    def solve(self) -> list[str] | None:
        if self._answered:
            return [] if self._solved else None
        solution = self._puzzle.solution()
        return None if solution is None else [solution]

    def sample_action(self, rng: random.Random) -> str:
        """The numbers in a random order, joined by random operators under random brackets."""
        terms = [str(number) for number in rng.sample(self._puzzle.numbers, len(self._puzzle.numbers))]
        while len(terms) > 1:
            left = rng.randrange(len(terms) - 1)
            terms[left : left + 2] = [f"({terms[left]} {rng.choice('+-*/')} {terms[left + 1]})"]
        return terms[0][1:-1]


if __name__ == "__main__":
    from ragen.env.play import play

    play("Countdown")
