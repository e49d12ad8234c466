"""Generates puzzles that have exactly one solution."""

import functools
import random
from collections.abc import Callable
from typing import NamedTuple

from ragen.env.base import Mode
from ragen.env.holdout import draw_task
from ragen.env.sudoku.deduction import Deduction
from ragen.env.sudoku.grid import EMPTY, Grid, Layout, layout_of
from ragen.seeds import derive_seed

MAX_ATTEMPTS = 100
"""The likeliest failure, a dead end in filling a 16 x 16 grid, ends about one attempt in two."""


class Puzzle(NamedTuple):
    givens: Grid
    solution: Grid


@functools.lru_cache(1024)
def draw_puzzle(size: int, blanks: int, seed: int, mode: Mode | None) -> Puzzle:
    """The puzzle of `seed`. It is held out by its solution, so that no other choice of blanks can leak the answer."""
    layout, rng = layout_of(size), random.Random(derive_seed("sudoku", seed, str(mode)))
    full = _retry(lambda: _fill(layout, rng))
    # A grid on the wrong side is renumbered, which costs far less than filling another.
    solution = draw_task(lambda candidate: _renumbered(full, size, candidate), grid_key, seed, mode)
    return Puzzle(_retry(lambda: _dig(layout, solution, blanks, rng)), solution)


def grid_key(grid: Grid) -> str:
    return " ".join(map(str, grid))


def _retry(attempt: Callable[[], Grid | None]) -> Grid:
    for _ in range(MAX_ATTEMPTS):
        if grid := attempt():
            return tuple(grid)
    raise RuntimeError(f"No Sudoku puzzle was found in {MAX_ATTEMPTS} attempts.")


def _fill(layout: Layout, rng: random.Random) -> Grid | None:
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


def _dig(layout: Layout, solution: Grid, blanks: int, rng: random.Random) -> Grid | None:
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
