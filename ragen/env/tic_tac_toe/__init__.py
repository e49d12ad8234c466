"""Tic-tac-toe against a random or a perfect opponent."""

from ragen.env.registry import export_lazily

__getattr__ = export_lazily(__name__, "TicTacToeEnv")
