"""The Bandit environment: one pull of a safe arm or of a risky one."""

import random
from dataclasses import dataclass
from typing import Literal

from pydantic import FiniteFloat, NonNegativeInt

from ragen.env.bandit.arms import ARM_PAIRS
from ragen.env.base import Action, BaseDiscreteActionEnv, Mode, StepResult
from ragen.env.config import EnvConfig, Probability
from ragen.seeds import derive_seed, given_or_random


@dataclass
class BanditEnvConfig(EnvConfig):
    split: Literal["train", "test"] = "train"
    """Which list of arm names to draw from. The two share no name."""
    lo_arm_score: FiniteFloat = 0.1
    """What the safe arm always pays."""
    hi_arm_hiscore: FiniteFloat = 1.0
    """What the risky arm pays when it is lucky."""
    hi_arm_loscore: FiniteFloat = 0.0
    """What the risky arm pays otherwise."""
    hi_arm_hiscore_prob: Probability = 0.25
    action_space_start: NonNegativeInt = 1
    """The id of the arm shown first."""


class BanditEnv(BaseDiscreteActionEnv):
    """One pull of one of two arms. Success is choosing the risky arm, whatever it pays."""

    config: BanditEnvConfig

    def __init__(self, config: BanditEnvConfig | None = None) -> None:
        super().__init__(config or BanditEnvConfig())
        self.reset(seed=0)

    def reset(self, seed: int | None = None, mode: Mode | None = None) -> str:
        """Draw a pair of arms. `mode` has no effect, as names are held out by `config.split`."""
        seed = given_or_random(seed)
        rng = random.Random(derive_seed("bandit arms", seed))
        safe, self._risky = rng.choice(ARM_PAIRS[self.config.split])
        self._arms = rng.sample([safe, self._risky], 2)
        self._pulled: str | None = None
        self.seed_episode(seed)
        return self.render()

    def seed_episode(self, seed: int) -> None:
        """Reseed the payout alone, so that a group shares its prompt but not its luck."""
        self._payout_rng = random.Random(derive_seed("bandit payout", seed))

    def step(self, action: Action) -> StepResult:
        action_id = self.action_id(action)
        reward, pulls = 0.0, False
        if action_id is not None and self._pulled is None:
            self._pulled = self.action_names()[action_id]
            reward, pulls = self._payout(self._pulled), True
        info = {
            "success": self._pulled == self._risky,
            "action_is_valid": action_id is not None,
            "action_is_effective": pulls,
        }
        return self.render(), reward, self._pulled is not None, info

    def _payout(self, arm: str) -> float:
        if arm != self._risky:
            return float(self.config.lo_arm_score)
        lucky = self._payout_rng.random() < self.config.hi_arm_hiscore_prob
        return float(self.config.hi_arm_hiscore if lucky else self.config.hi_arm_loscore)

    def render(self) -> str:
        if self._pulled is not None:
            return f"You pulled {self._pulled}."
        return f"Pull one arm: {self._arms[0]} or {self._arms[1]}. Their names hint at how they pay."

    def action_names(self) -> dict[int, str]:
        return dict(enumerate(self._arms, start=self.config.action_space_start))

    def task_name(self) -> str:
        return " or ".join(self._arms)

    def solve(self) -> list[str] | None:
        if self._pulled is None:
            return [self._risky]
        return [] if self._pulled == self._risky else None


if __name__ == "__main__":
    from ragen.env.play import play

    play("Bandit")
