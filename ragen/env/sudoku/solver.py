"""Plans the way from any legal grid to the solution."""

from collections import Counter

from ragen.env.sudoku.grid import EMPTY, Grid, Layout
from ragen.env.sudoku.moves import Move


def plan_moves(layout: Layout, grid: Grid, solution: Grid) -> list[Move]:
    """One move for each unsolved cell, and an erasure wherever wrong numbers block each other's correction."""
    grid, moves = list(grid), []

    def write(cell: int, number: int) -> None:
        grid[cell] = number
        moves.append(Move(cell // layout.size + 1, cell % layout.size + 1, None if number == EMPTY else number))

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
