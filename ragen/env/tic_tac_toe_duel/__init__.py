"""Tic-tac-toe for two seats: the smallest example of a game."""

from typing import TYPE_CHECKING

from ragen.env.lazy import export_lazily
from ragen.env.tic_tac_toe_duel.config import TicTacToeDuelEnvConfig

if TYPE_CHECKING:
    from ragen.env.tic_tac_toe_duel.env import TicTacToeDuelEnv

__all__ = ["TicTacToeDuelEnv", "TicTacToeDuelEnvConfig"]
__getattr__ = export_lazily(__name__, "TicTacToeDuelEnv")
