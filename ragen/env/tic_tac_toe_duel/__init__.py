"""Tic-tac-toe for two seats: the smallest example of a game."""

from ragen.env.registry import export_lazily

__getattr__ = export_lazily(__name__, "TicTacToeDuelEnv")
