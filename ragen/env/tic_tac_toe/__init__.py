"""Tic-tac-toe against a random or a perfect opponent."""

from typing import TYPE_CHECKING

from ragen.env.lazy import export_lazily
from ragen.env.tic_tac_toe.config import TicTacToeEnvConfig

if TYPE_CHECKING:
    from ragen.env.tic_tac_toe.env import TicTacToeEnv

__all__ = ["TicTacToeEnv", "TicTacToeEnvConfig"]
__getattr__ = export_lazily(__name__, "TicTacToeEnv")
