"""The rules of a Sudoku grid, deduction without guessing, and a generator of puzzles that have exactly one solution."""

import functools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ragen.env.base import Mode
from ragen.env.holdout import draw_task
from ragen.seeds import derive_seed

Grid = Sequence[int]
"""The number in each cell, row by row."""
EMPTY = 0


class SudokuLayout:
    """The rows, columns and boxes, together called units, of a grid with `size` rows."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.box_side = side = math.isqrt(size)
        self.cells = range(size * size)
        places = [divmod(cell, size) for cell in self.cells]
        self.units_of = [(r, size + c, 2 * size + r // side * side + c // side) for r, c in places]
        """For each cell, where its row, its column and its box are in `units`."""
        self.units = [[cell for cell in self.cells if unit in self.units_of[cell]] for unit in range(3 * size)]
        self.peers = [
            sorted({peer for unit in self.units_of[cell] for peer in self.units[unit]} - {cell}) for cell in self.cells
        ]

    def name(self, cell: int) -> str:
        """`row,column`, counted from 1."""
        return f"{cell // self.size + 1},{cell % self.size + 1}"

    def clashes(self, grid: Grid, cell: int, number: int) -> list[int]:
        """The other cells that share a unit with `cell` and hold `number`."""
        return [peer for peer in self.peers[cell] if grid[peer] == number]

    def candidates(self, grid: Grid, cell: int) -> list[int]:
        """The numbers that would clash with nothing in `cell`."""
        taken = {grid[peer] for peer in self.peers[cell]}
        return [number for number in range(1, self.size + 1) if number not in taken]


layout_of = functools.cache(SudokuLayout)


class Deduction:
    """Fills in the cells that the rules force. A set of numbers is a bit mask, with bit n for the number n."""

    def __init__(self, layout: SudokuLayout, grid: Grid) -> None:
        self._layout = layout
        self.grid = list(grid)
        every_number = (2 << layout.size) - 2
        self._missing = [every_number & ~sum(1 << grid[cell] for cell in unit if grid[cell]) for unit in layout.units]

    def options(self, cell: int) -> int:
        row, column, box = self._layout.units_of[cell]
        return self._missing[row] & self._missing[column] & self._missing[box]

    def place(self, cell: int, number: int) -> None:
        self.grid[cell] = number
        for unit in self._layout.units_of[cell]:
            self._missing[unit] &= ~(1 << number)

    def fill_forced(self) -> Iterator[int]:
        """Fill and yield each cell that has one option left, or is the last place for a number in one of its units."""
        progress = True
        while progress:
            progress = False
            for unit in self._layout.units:
                for cell in self._fill_forced_in(unit):
                    progress = True
                    yield cell

    def _fill_forced_in(self, unit: list[int]) -> Iterator[int]:
        empty = [cell for cell in unit if self.grid[cell] == EMPTY]
        seen = seen_twice = 0
        for options in map(self.options, empty):
            seen_twice |= seen & options
            seen |= options
        for cell in empty:
            options = self.options(cell)
            forced = options & ~seen_twice or options
            if forced.bit_count() == 1:
                self.place(cell, forced.bit_length() - 1)
                yield cell


MAX_ATTEMPTS = 100
"""The likeliest failure, a dead end in filling a 16 x 16 grid, ends about one attempt in two."""


class SudokuPuzzle(NamedTuple):
    givens: Grid
    solution: Grid


@functools.lru_cache(1024)
def draw_puzzle(size: int, blanks: int, seed: int, mode: Mode | None) -> SudokuPuzzle:
    """The puzzle of `seed`. It is held out by its solution, so that no other choice of blanks can leak the answer."""
    layout, rng = layout_of(size), random.Random(derive_seed("sudoku", seed, str(mode)))
    full = _retry(lambda: _fill(layout, rng))
    # A grid on the wrong side is renumbered, which costs far less than filling another.
    solution = draw_task(lambda candidate: _renumbered(full, size, candidate), grid_key, seed, mode)
    return SudokuPuzzle(_retry(lambda: _dig(layout, solution, blanks, rng)), solution)


def grid_key(grid: Grid) -> str:
    return " ".join(map(str, grid))


def _retry(attempt: Callable[[], Grid | None]) -> Grid:
    for _ in range(MAX_ATTEMPTS):
        if grid := attempt():
            return tuple(grid)
    raise RuntimeError(f"No Sudoku puzzle was found in {MAX_ATTEMPTS} attempts.")


def _fill(layout: SudokuLayout, rng: random.Random) -> Grid | None:
    """A random full grid, or None at a dead end. Unlike backtracking, starting again takes a bounded time."""
    state = Deduction(layout, [EMPTY] * len(layout.cells))
    while empty := [cell for cell in layout.cells if state.grid[cell] == EMPTY]:
        tightest = min(empty, key=lambda cell: state.options(cell).bit_count())
        if not state.options(tightest):
            return None
        state.place(tightest, rng.choice(layout.candidates(state.grid, tightest)))
        list(state.fill_forced())
    return state.grid


def _renumbered(grid: Grid, size: int, seed: int) -> Grid:
    numbers = random.Random(derive_seed("sudoku numbers", seed)).sample(range(1, size + 1), size)
    return tuple(numbers[number - 1] for number in grid)


def _dig(layout: SudokuLayout, solution: Grid, blanks: int, rng: random.Random) -> Grid | None:
    """`solution` with `blanks` cells emptied, or None if this random order of cells does not reach that many.

    A cell is emptied only if the rest force it back. That restores the puzzle before, so the solution stays unique.
    """
    givens = list(solution)
    for cell in rng.sample(layout.cells, len(layout.cells)):
        givens[cell] = EMPTY
        if cell not in Deduction(layout, givens).fill_forced():
            givens[cell] = solution[cell]
        elif givens.count(EMPTY) == blanks:
            return givens
    return None
