"""The Sudoku environment: its settings, the text of moves and observations, and the episodes with their rewards."""

import random
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ragen.env.base import Action, BaseLanguageBasedEnv, Mode, StepResult
from ragen.env.config import Bonus, EnvConfig, Penalty, require
from ragen.env.sudoku.puzzles import EMPTY, Grid, SudokuLayout, SudokuPuzzle, draw_puzzle, grid_key, layout_of
from ragen.seeds import given_or_random

RenderFormat = Literal["simple", "detailed", "with_feedback"]
PERCENT_BLANK = {"easy": 40, "medium": 50, "hard": 60}


@dataclass
class SudokuEnvConfig(EnvConfig):
    grid_size: int = 9
    difficulty: Literal["easy", "medium", "hard"] = "easy"
    max_steps: int | None = None
    """Moves in an episode, refused ones included. By default 81, or 256 on the 16 x 16 grid."""
    render_format: RenderFormat = "detailed"
    show_conflicts: bool = True
    """After a clash, name its row, column or box, and mark the numbers in the way."""
    show_valid_numbers: bool = True
    """After a clash, list the numbers that the cell could take."""
    show_candidates: bool = False
    """Always list the numbers that each empty cell could take."""
    # With any other signs, some detour would earn more than solving the puzzle.
    correct_placement_score: Bonus = 1.0
    invalid_action_score: Penalty = -0.1
    completion_bonus: Bonus = 10.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.grid_size in (4, 9, 16), "grid_size", self.grid_size, "4, 9 or 16")
        rule = f"{self.blanks} or more, as each puzzle has that many cells to fill"
        require(self.step_limit >= self.blanks, "max_steps", self.max_steps, rule)

    @property
    def blanks(self) -> int:
        return self.grid_size**2 * PERCENT_BLANK[self.difficulty] // 100

    @property
    def step_limit(self) -> int:
        return max(81, self.grid_size**2) if self.max_steps is None else self.max_steps


_NUMBER, _ROW, _COLUMN = (f"(?P<{name}>[0-9]{{1,9}})" for name in ("number", "row", "column"))
_COMMA = " ?, ?"
_CELLS = (rf"row {_ROW},? col(?:umn)? {_COLUMN}", rf"\( ?{_ROW}{_COMMA}{_COLUMN} ?\)", f"{_ROW}{_COMMA}{_COLUMN}")
_TRIPLE = _COMMA.join([_ROW, _COLUMN, _NUMBER])
_FORMS = [
    *(re.compile(f"(?:place )?{_NUMBER} at {cell}") for cell in _CELLS),
    *(re.compile(f"erase {cell}") for cell in _CELLS),
    re.compile(rf"\( ?{_TRIPLE} ?\)"),
    re.compile(_TRIPLE),
]


class SudokuMove(NamedTuple):
    """Placing or erasing a number. Rows and columns count from 1."""

    row: int
    column: int
    number: int | None
    """None erases the cell."""

    def __str__(self) -> str:
        cell = f"{self.row},{self.column}"
        return f"erase {cell}" if self.number is None else f"place {self.number} at {cell}"


def parse_move(action: object) -> SudokuMove | None:
    """The move that the whole of `action` spells, whether or not it is on the grid.

    >>> parse_move("Place 5 at row 2 col 3"), parse_move("2,3,5 or so")
    (SudokuMove(row=2, column=3, number=5), None)
    """
    text = " ".join(action.lower().split()) if isinstance(action, str) else ""
    for form in _FORMS:
        if match := form.fullmatch(text):
            fields = {name: int(digits) for name, digits in match.groupdict().items()}
            return SudokuMove(fields["row"], fields["column"], fields.get("number"))
    return None


def plan_moves(layout: SudokuLayout, grid: Grid, solution: Grid) -> list[SudokuMove]:
    """One move for each unsolved cell, and an erasure wherever wrong numbers block each other's correction."""
    grid, moves = list(grid), []

    def write(cell: int, number: int) -> None:
        grid[cell] = number
        moves.append(SudokuMove(cell // layout.size + 1, cell % layout.size + 1, None if number == EMPTY else number))

    while unsolved := [cell for cell in layout.cells if grid[cell] != solution[cell]]:
        blockers = {cell: layout.clashes(grid, cell, solution[cell]) for cell in unsolved}
        free = [cell for cell in unsolved if not blockers[cell]]
        for cell in free:
            write(cell, solution[cell])
        if not free:
            # Blocking an empty cell does not count: that alone makes no cycle, and needs no erasure.
            counts = Counter(blocker for cell in unsolved if grid[cell] != EMPTY for blocker in blockers[cell])
            write(counts.most_common(1)[0][0], EMPTY)
    return moves


FEW_EMPTY = 10
"""`with_feedback` lists candidates once this many cells or fewer are empty."""


class Feedback(NamedTuple):
    """What the player is told about a move."""

    text: str = ""
    marked: Sequence[int] = ()
    """The cells that it clashed with."""


def observation(config: SudokuEnvConfig, puzzle: SudokuPuzzle, grid: Grid, feedback: Feedback, steps: int) -> str:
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


def _table(layout: SudokuLayout, givens: Grid, grid: Grid, marked: Sequence[int]) -> list[str]:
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


WRONG_NUMBER_SHARE = 0.5
"""The part of `correct_placement_score` that a legal number earns when it is not the solution's."""


class SudokuEnv(BaseLanguageBasedEnv):
    """Fill the grid. A cell pays only for the first number placed in it, so no detour beats solving directly."""

    config: SudokuEnvConfig

    def __init__(self, config: SudokuEnvConfig | None = None) -> None:
        super().__init__(config or SudokuEnvConfig())
        self._layout = layout_of(self.config.grid_size)
        self.reset(seed=0)

    def reset(self, seed: int | None = None, mode: Mode | None = None) -> str:
        seed = given_or_random(seed)
        self._puzzle = draw_puzzle(self.config.grid_size, self.config.blanks, seed, mode)
        self._grid = list(self._puzzle.givens)
        self._paid: set[int] = set()
        self._steps = 0
        self._feedback = Feedback()
        return self.render()

    def step(self, action: Action) -> StepResult:
        """Play one move. One that is refused still costs a step. A finished episode stays as it is."""
        move, before = parse_move(action), self._grid.copy()
        reward, is_valid, is_correct = 0.0, False, False
        if not self._done():
            self._steps += 1
            if refusal := self._refusal(move):
                self._feedback, reward = refusal, self.config.invalid_action_score
            else:
                assert move is not None
                reward, is_correct = self._play(move)
                is_valid = True
        remaining = self._grid.count(EMPTY)
        info = {
            "success": self._solved(),
            "action_is_valid": is_valid,
            "action_is_effective": self._grid != before,
            "correct_placement": is_correct,
            "steps_remaining": self._steps_left(),
            "cells_filled": len(self._grid) - remaining,
            "cells_remaining": remaining,
        }
        return self.render(), float(reward), self._done(), info

    def render(self) -> str:
        return observation(self.config, self._puzzle, self._grid, self._feedback, self._steps)

    def legend(self) -> str:
        size, side = self._layout.size, self._layout.box_side
        return (
            f"Numbers, rows and columns run from 1 to {size}, and boxes are {side} x {side}. A dot is an empty cell. "
            "Write 'place N at R,C' to put the number N in row R, column C. "
            "You may overwrite a number of your own, or remove it with 'erase R,C'."
        )

    def task_key(self) -> str:
        return grid_key(self._puzzle.givens)

    def solve(self) -> list[str] | None:
        """Moves that win from here, correcting any wrong numbers, or None if they outnumber the steps left."""
        moves = plan_moves(self._layout, self._grid, self._puzzle.solution)
        return list(map(str, moves)) if len(moves) <= self._steps_left() else None

    def sample_action(self, rng: random.Random) -> str:
        """In a random empty cell, a number that clashes with nothing, or any number if there is none."""
        cell = rng.choice([cell for cell in self._layout.cells if self._grid[cell] == EMPTY] or [0])
        number = rng.choice(self._layout.candidates(self._grid, cell) or range(1, self._layout.size + 1))
        return f"place {number} at {self._layout.name(cell)}"

    def fewest_actions(self) -> int:
        return self.config.blanks

    def _refusal(self, move: SudokuMove | None) -> Feedback | None:
        if move is None:
            return Feedback("Refused: that is not a move. Write 'place N at R,C'.")
        if not all(1 <= part <= self._layout.size for part in move if part is not None):
            return Feedback(f"Refused: numbers, rows and columns run from 1 to {self._layout.size}.")
        cell = self._cell(move)
        if self._puzzle.givens[cell] != EMPTY:
            return Feedback(f"Refused: {self._layout.name(cell)} is given.")
        if move.number is not None and self._layout.clashes(self._grid, cell, move.number):
            return clash_feedback(self.config, self._grid, cell, move.number)
        return None

    def _play(self, move: SudokuMove) -> tuple[float, bool]:
        """Carry out a legal move. Return its reward, and whether it placed the solution's number."""
        cell = self._cell(move)
        self._grid[cell] = move.number or EMPTY
        if move.number is None:
            self._feedback = Feedback(f"Erased {self._layout.name(cell)}.")
            return 0.0, False
        is_correct = move.number == self._puzzle.solution[cell]
        verdict = "correct" if is_correct else "legal, but wrong"
        self._feedback = Feedback(f"Placed {move.number} at {self._layout.name(cell)}: {verdict}.")
        share = 0.0 if cell in self._paid else 1.0 if is_correct else WRONG_NUMBER_SHARE
        self._paid.add(cell)
        return share * self.config.correct_placement_score + self._solved() * self.config.completion_bonus, is_correct

    def _cell(self, move: SudokuMove) -> int:
        return (move.row - 1) * self._layout.size + move.column - 1

    def _steps_left(self) -> int:
        return self.config.step_limit - self._steps

    def _solved(self) -> bool:
        return EMPTY not in self._grid  # no clash is ever written, so a full grid is the one solution

    def _done(self) -> bool:
        return self._solved() or self._steps_left() == 0


if __name__ == "__main__":
    from ragen.env.play import play

    play("SimpleSudoku")
