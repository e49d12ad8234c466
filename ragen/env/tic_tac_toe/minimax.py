"""Perfect play."""

import functools

from ragen.env.tic_tac_toe.board import Board

WIN, DRAW, LOSS = 1, 0, -1


@functools.cache
def value(board: Board) -> int:
    """The result of perfect play for the player to move. No seat is assumed, so one cache serves both marks."""
    if board.winner:
        return LOSS  # only the player who has just moved can have a line
    return max((-value(board.play(cell)) for cell in board.moves()), default=DRAW)


def optimal_moves(board: Board) -> list[str]:
    """The moves that keep the position's value. A slow win is as good as a quick one."""
    return [cell for cell in board.moves() if -value(board.play(cell)) == value(board)]
