"""The settings of Bandit."""

import math
from dataclasses import dataclass
from typing import Literal

from ragen.env.checks import require, require_probability


@dataclass
class BanditEnvConfig:
    split: Literal["train", "test"] = "train"
    """Which list of arm names to draw from. The two share no name."""
    lo_arm_score: float = 0.1
    """What the safe arm always pays."""
    hi_arm_hiscore: float = 1.0
    """What the risky arm pays when it is lucky."""
    hi_arm_loscore: float = 0.0
    """What the risky arm pays otherwise."""
    hi_arm_hiscore_prob: float = 0.25
    action_space_start: int = 1
    """The id of the arm shown first."""

    def __post_init__(self) -> None:
        require(self.split in ("train", "test"), "split", self.split, "'train' or 'test'")
        for key in ("lo_arm_score", "hi_arm_hiscore", "hi_arm_loscore"):
            require(math.isfinite(getattr(self, key)), key, getattr(self, key), "a finite number")
        require_probability("hi_arm_hiscore_prob", self.hi_arm_hiscore_prob)
        require(self.action_space_start >= 0, "action_space_start", self.action_space_start, "0 or more")
