"""The settings of Diplomacy."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, FiniteFloat, NonNegativeInt

from ragen.env.config import EnvConfig, Probability, require

PHASE_NAME = re.compile(r"(?!.1900)([SF]19\d\d[MR]|W19\d\dA)")
MAX_YEARS = 99
"""The engine calls a draw in the year 2000."""


@dataclass
class DiplomacyEnvConfig(EnvConfig):
    horizon: Annotated[int, Field(ge=1, le=MAX_YEARS)] = 4
    """Years to play from the scenario's start. A year counts if its autumn moves are still to come."""
    long_horizon: Annotated[int, Field(ge=1, le=MAX_YEARS)] = 6
    long_horizon_probability: Probability = 0.0
    """The share of task seeds that play `long_horizon` years instead."""
    scenario: Literal["standard", "warmup", "saved"] = "standard"
    max_warmup_phases: Annotated[int, Field(ge=0, le=100)] = 8
    """`warmup` opens with 0 to this many phases of random orders."""
    no_warmup_probability: Probability = 0.2
    """The share of task seeds that skip the warm-up, beside those that draw 0 phases."""
    data_path: str | None = None
    """For `saved`: a file of saved games, or a folder of .json and .jsonl files."""
    start_phase: str | None = None
    """For `saved`: the phase to start from, such as F1903M. By default, the last that can be played."""
    observation: Literal["json", "compact"] = "json"
    analysis_tokens: NonNegativeInt = 128
    """The most tokens inside <analysis>. With 0, a reply has no such block."""
    board_weight: FiniteFloat = 0.8
    """Of the change in the board score, paid each phase. The other three are paid when a power's game ends."""
    final_weight: FiniteFloat = 0.2
    gap_weight: FiniteFloat = 0.3
    balance_weight: FiniteFloat = 0.2

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scenario == "saved":
            rule = "a file or a folder of saved games, as scenario is 'saved'"
            require(bool(str(self.data_path or "").strip()), "data_path", self.data_path, rule)
        else:
            for key in ("data_path", "start_phase"):
                require(getattr(self, key) is None, key, getattr(self, key), "null, unless scenario is 'saved'")
        if self.start_phase is not None:
            is_name = PHASE_NAME.fullmatch(str(self.start_phase)) is not None
            require(is_name, "start_phase", self.start_phase, "a phase's name, such as S1902M, F1902R or W1902A")
