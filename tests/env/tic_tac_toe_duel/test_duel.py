import random

import pytest

from ragen.env import make
from ragen.errors import RagenError


def played(*moves, **config):
    game = make("TicTacToeDuel", **config)
    for move in moves:
        steps = game.step({game.active_seats()[0]: move})
    return game, steps


def test_letters_show_each_seat_its_own_marks_in_upper_case():
    game, _ = played("a", "C", " e ", "i", render_mode="letters")
    assert (game.render("X"), game.render("O")) == ("A.c\n.E.\n..i", "a.C\n.e.\n..I")
    assert (game.legal_actions("X"), game.legal_actions("O")) == (list("bdfgh"), [])


@pytest.mark.parametrize(("mode", "moves"), [("grid", "A1 b1 A2 B2 A3"), ("letters", "a d b e c")])
def test_a_line_wins(mode, moves):
    game, steps = played(*moves.split(), render_mode=mode)
    assert [(step.reward, step.done) for step in steps.values()] == [(1, True), (-1, True)]
    assert game.standings() == {"X": 1, "O": 0}


@pytest.mark.parametrize(("mode", "moves"), [("grid", ["A1", "A1"]), ("grid", ["A1", "b"]), ("letters", ["a", "B2"])])
def test_naming_no_free_cell_loses(mode, moves):
    game, steps = played(*moves, render_mode=mode)
    assert not steps["O"].info["action_is_valid"] and game.standings() == {"X": 1, "O": 0}


def test_minimax_blocks_in_the_notation_of_the_mode():
    game, _ = played("a", "e", "b", render_mode="letters")
    assert game.bots["minimax"](game, "O", random.Random(0)) == "c"


def test_an_unknown_render_mode_is_refused():
    with pytest.raises((RagenError, ValueError), match="render_mode"):
        make("TicTacToeDuel", render_mode="text")
