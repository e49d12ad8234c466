"""Sudoku: fill a grid so that no row, column or box repeats a number."""

from ragen.env.registry import export_lazily

__getattr__ = export_lazily(__name__, "SudokuEnv")
