"""The settings of tic-tac-toe."""

from dataclasses import dataclass
from typing import Literal

from ragen.env.checks import require


@dataclass
class TicTacToeEnvConfig:
    opponent: Literal["random", "minimax"] = "random"
    """Picks uniformly among the free cells, or among the optimal moves."""

    def __post_init__(self) -> None:
        require(self.opponent in ("random", "minimax"), "opponent", self.opponent, "'random' or 'minimax'")
