"""Writes observations."""

from collections.abc import Sequence
from typing import NamedTuple

from ragen.env.sudoku.config import SudokuEnvConfig
from ragen.env.sudoku.generator import Puzzle
from ragen.env.sudoku.grid import EMPTY, Grid, Layout, layout_of

FEW_EMPTY = 10
"""`with_feedback` lists candidates once this many cells or fewer are empty."""


class Feedback(NamedTuple):
    """What the player is told about a move."""

    text: str = ""
    marked: Sequence[int] = ()
    """The cells that it clashed with."""


def observation(config: SudokuEnvConfig, puzzle: Puzzle, grid: Grid, feedback: Feedback, steps: int) -> str:
    layout = layout_of(config.grid_size)
    empty = [cell for cell in layout.cells if grid[cell] == EMPTY]
    if config.render_format == "simple":
        lines = [" ".join(str(grid[cell] or ".") for cell in row) for row in layout.units[: layout.size]]
    else:
        key = "Key: [n] given, n yours, . empty" + (", *n* in the way of your last move" if feedback.marked else "")
        lines = [*_table(layout, puzzle.givens, grid, feedback.marked), key, feedback.text]
    with_feedback = config.render_format == "with_feedback"
    if with_feedback:
        filled = config.blanks - len(empty)
        lines.append(f"Filled {filled} of {config.blanks} blanks. Used {steps} of {config.step_limit} steps.")
        # A turn may hold several moves, and only the feedback on its last is seen.
        if wrong := [cell for cell in layout.cells if grid[cell] not in (EMPTY, puzzle.solution[cell])]:
            lines.append("Wrong cells: " + " ".join(map(layout.name, wrong)))
    if empty and (config.show_candidates or (with_feedback and len(empty) <= FEW_EMPTY)):
        lines.append("Candidates:")
        lines += [f"{layout.name(cell)}: {_listed(layout.candidates(grid, cell))}" for cell in empty]
    return "\n".join(filter(None, lines))


def clash_feedback(config: SudokuEnvConfig, grid: Grid, cell: int, number: int) -> Feedback:
    layout = layout_of(config.grid_size)
    marked = layout.clashes(grid, cell, number) if config.show_conflicts else []
    units = zip(("row", "column", "box"), layout.units_of[cell], strict=True)
    names = [name for name, unit in units if any(unit in layout.units_of[other] for other in marked)]
    text = f"Refused: {number} at {layout.name(cell)} clashes"
    text += f" in its {' and '.join(names)}." if names else "."
    if config.show_valid_numbers:
        text += f" That cell allows: {_listed(layout.candidates(grid, cell))}."
    return Feedback(text, marked)


def _listed(numbers: Sequence[int]) -> str:
    return " ".join(map(str, numbers)) or "nothing"


def _table(layout: Layout, givens: Grid, grid: Grid, marked: Sequence[int]) -> list[str]:
    """The grid with bars between its boxes, and the numbers of its rows and columns."""
    side, width = layout.box_side, len(str(layout.size))

    def symbol(cell: int) -> str:
        left, right = "**" if cell in marked else "[]" if givens[cell] != EMPTY else "  "
        return f"{left}{grid[cell] or '.':>{width}}{right}"

    def line(label: object, symbols: list[str], bar: str = "|") -> str:
        boxes = ("".join(symbols[first : first + side]) for first in range(0, layout.size, side))
        return f"{label:>{width}} {bar.join(boxes)}".rstrip()

    lines = [line("", [f" {column:>{width}} " for column in range(1, layout.size + 1)], bar=" ")]
    for row, cells in enumerate(layout.units[: layout.size]):
        if row and row % side == 0:
            lines.append(line("", ["-" * (width + 2)] * layout.size, bar="+"))
        lines.append(line(row + 1, [symbol(cell) for cell in cells]))
    return lines
