"""The shape of a Sudoku grid, and what its rules allow."""

import functools
import math
from collections.abc import Sequence

Grid = Sequence[int]
"""The number in each cell, row by row."""
EMPTY = 0


class Layout:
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


layout_of = functools.cache(Layout)
