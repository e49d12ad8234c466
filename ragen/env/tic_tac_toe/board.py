"""The rules of tic-tac-toe, which are the same for both players, and perfect play by minimax."""

import functools
from dataclasses import dataclass

CELLS = tuple(row + column for row in "ABC" for column in "123")
"""A cell is named by its row's letter and its column's digit."""
FREE = "."
_LINES = ((0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6))


@dataclass(frozen=True)
class TicTacToeBoard:
    marks: str = FREE * 9
    """X, O or `FREE` for each of `CELLS`."""

    @property
    def to_move(self) -> str:
        """X always opens, so the marks tell whose turn it is."""
        return "X" if self.marks.count("X") == self.marks.count("O") else "O"

    @property
    def winner(self) -> str | None:
        marks = self.marks
        return next((marks[a] for a, b, c in _LINES if FREE != marks[a] == marks[b] == marks[c]), None)

    def moves(self) -> list[str]:
        """The free cells, or none once the game is over."""
        return [] if self.winner else [cell for cell, mark in zip(CELLS, self.marks, strict=True) if mark == FREE]

    def play(self, cell: str) -> "TicTacToeBoard":
        """The board after one of `moves()`."""
        index = CELLS.index(cell)
        return TicTacToeBoard(self.marks[:index] + self.to_move + self.marks[index + 1 :])

    def __str__(self) -> str:
        rows = (" ".join(letter + self.marks[3 * row : 3 * row + 3]) for row, letter in enumerate("ABC"))
        return "\n".join(["  1 2 3", *rows])


def parse_cell(action: object) -> str | None:
    """The cell that `action` names, in any letter case, or None."""
    name = action.strip().upper() if isinstance(action, str) else None
    return name if name in CELLS else None


WIN, DRAW, LOSS = 1, 0, -1


@functools.cache
def value(board: TicTacToeBoard) -> int:
    """The result of perfect play for the player to move. No seat is assumed, so one cache serves both marks."""
    if board.winner:
        return LOSS  # only the player who has just moved can have a line
    return max((-value(board.play(cell)) for cell in board.moves()), default=DRAW)


def optimal_moves(board: TicTacToeBoard) -> list[str]:
    """The moves that keep the position's value. A slow win is as good as a quick one."""
    return [cell for cell in board.moves() if -value(board.play(cell)) == value(board)]
