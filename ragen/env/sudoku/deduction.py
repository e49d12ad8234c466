"""Fills in the cells that the rules force, with no guessing."""

from collections.abc import Iterator

from ragen.env.sudoku.grid import EMPTY, Grid, Layout


class Deduction:
    """A grid being filled. A set of numbers is a bit mask, with bit n for the number n."""

    def __init__(self, layout: Layout, grid: Grid) -> None:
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
