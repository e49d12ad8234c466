"""The board and minimax, against the known counts of the game."""

import functools
from collections import Counter

from ragen.env.tic_tac_toe.board import CELLS, TicTacToeBoard, optimal_moves, value


@functools.cache
def games(board):
    """By winner, how many ways the game can go on from `board`."""
    return sum((games(board.play(cell)) for cell in board.moves()), Counter()) or Counter([board.winner])


def test_the_game_has_its_known_number_of_endings_and_positions():
    assert games(TicTacToeBoard()) == {"X": 131_184, "O": 77_904, None: 46_080}
    assert games.cache_info().currsize == 5478


def test_every_opening_draws_and_only_the_known_replies_hold():
    assert value(TicTacToeBoard()) == 0
    assert optimal_moves(TicTacToeBoard()) == list(CELLS)
    assert optimal_moves(TicTacToeBoard().play("A1")) == ["B2"]
    assert optimal_moves(TicTacToeBoard().play("B2")) == ["A1", "A3", "C1", "C3"]
    assert optimal_moves(TicTacToeBoard().play("A2")) == ["A1", "A3", "B2", "C2"]


def test_one_cache_is_right_for_both_marks():
    x_to_move, o_to_move = TicTacToeBoard("XX.OO...."), TicTacToeBoard("XX.OO...X")
    assert (value(x_to_move), optimal_moves(x_to_move)) == (1, ["A3"])
    assert value(x_to_move.play("A3")) == -1
    assert value(o_to_move) == 1
    assert "B3" in optimal_moves(o_to_move)
