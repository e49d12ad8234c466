"""A whole environment. Name it in YAML as `env_type: examples/guess_number.py:GuessNumberEnv`."""

import random
from dataclasses import dataclass

from ragen.env.base import BaseLanguageBasedEnv, StepResult


@dataclass
class GuessNumberEnvConfig:
    highest: int = 20


class GuessNumberEnv(BaseLanguageBasedEnv):
    def reset(self, seed: int | None = None) -> str:
        self.secret = random.Random(seed).randint(1, self.config.highest)
        self.low, self.high = 1, self.config.highest
        return self.render()

    def step(self, action: str) -> StepResult:
        valid = str(action).strip() in self.legal_actions()
        if valid and (guess := int(action)) != self.secret:
            self.low, self.high = (guess + 1, self.high) if guess < self.secret else (self.low, guess - 1)
        won = valid and guess == self.secret
        return self.render(), float(won), won, {"success": won, "action_is_valid": valid}

    def render(self) -> str:
        return f"Guess my number. It is from {self.low} to {self.high}."

    def legal_actions(self) -> list[str]:  # optional: for constrained decoding and the random baseline
        return [str(number) for number in range(self.low, self.high + 1)]

    def solve(self) -> list[str]:  # optional: for hints and for checking that tasks can be won
        return [str(self.secret)]

    def task_key(self) -> str:  # optional: keeps validation tasks out of training
        return str(self.secret)
