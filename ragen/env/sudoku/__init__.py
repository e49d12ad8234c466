"""Sudoku: fill a grid so that no row, column or box repeats a number."""

from typing import TYPE_CHECKING

from ragen.env.lazy import export_lazily
from ragen.env.sudoku.config import SudokuEnvConfig

if TYPE_CHECKING:
    from ragen.env.sudoku.env import SudokuEnv

__all__ = ["SudokuEnv", "SudokuEnvConfig"]
__getattr__ = export_lazily(__name__, "SudokuEnv")
