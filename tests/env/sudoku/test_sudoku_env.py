"""Moves, rewards, observations and the solver."""

import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ragen.env import make
from ragen.env.sudoku import SudokuEnv, SudokuEnvConfig
from ragen.env.sudoku.puzzles import SudokuPuzzle
from ragen.errors import ConfigError

GIVENS = "..34 3.12 2..3 43.1"
SOLUTION = "1234 3412 2143 4321"
OPEN_GIVENS = "...4 3.1. .14. 4..1"
"""Fewer givens, so that a cell has legal numbers that are wrong."""


@pytest.fixture
def fixed(monkeypatch):
    """Builds an environment that plays known givens."""

    def numbers(text):
        return tuple(map(int, text.replace(" ", "").replace(".", "0")))

    def build(givens=OPEN_GIVENS, **config):
        puzzle = SudokuPuzzle(numbers(givens), numbers(SOLUTION))
        monkeypatch.setattr("ragen.env.sudoku.env.draw_puzzle", lambda *_: puzzle)
        difficulty = {6: "easy", 9: "hard"}[givens.count(".")]
        return SudokuEnv(SudokuEnvConfig(grid_size=4, difficulty=difficulty, **config))

    return build


def rewards(env, actions):
    return [env.step(action)[1] for action in actions]


@pytest.mark.parametrize(
    "action",
    [
        *("place 3 at row 1 col 3", "place 3 at (1,3)", "place 3 at 1,3", "3 at 1,3", "(1,3,3)", "1,3,3"),
        *("  PLACE 3  At Row 1, Column 3\n", "3 at ( 1 , 3 )", "(1, 3, 3)"),
    ],
)
def test_every_form_of_a_move_is_read(fixed, action):
    observation, reward, done, info = fixed(render_format="simple").step(action)
    assert (observation.splitlines()[0], reward, done) == (". . 3 4", 1.0, False)
    assert info == {
        "success": False,
        "action_is_valid": True,
        "action_is_effective": True,
        "correct_placement": True,
        "steps_remaining": 80,
        "cells_filled": 8,
        "cells_remaining": 8,
    }


@pytest.mark.parametrize("action", ["2,4,2", "(2,4,2)", "2 at 2,4", "place 2 at row 2 col 4"])
def test_the_row_comes_before_the_column(fixed, action):
    assert fixed(render_format="simple").step(action)[0].splitlines()[1] == "3 . 1 2"


@pytest.mark.parametrize(
    ("action", "reason"),
    [
        *((junk, "not a move") for junk in ["", "\0\ud800", "1,1," + "9" * 5000, " " * 100_000, None, 111, b"1,1,1"]),
        *((text, "not a move") for text in ["\u0661,\u0661,\u0661", "1,1,1 or 1,1,2", "-1,1,1", "(1,1,1", "erase"]),
        *((text, "from 1 to 4") for text in ["0,1,1", "1,5,1", "1,1,0", "1,1,5", "erase 5,1"]),
        *((text, "1,4 is given") for text in ["1,4,4", "1,4,2", "erase 1,4"]),
        ("4 at 1,2", "clashes in its row."),
        ("3 at 3,1", "clashes in its column."),
        ("3 at 1,2", "clashes in its box. That cell allows: 2."),
        ("4 at 3,1", "clashes in its row and column and box."),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_refused_move_costs_a_little_changes_nothing_and_says_why(fixed, action, reason):
    env = fixed()
    plan = env.solve()
    observation, reward, done, info = env.step(action)
    assert (reward, done, info["action_is_valid"], info["action_is_effective"]) == (-0.1, False, False, False)
    assert reason in observation
    assert env.solve() == plan


def test_solving_pays_each_blank_and_the_bonus_and_then_nothing(fixed):
    env = fixed(GIVENS, correct_placement_score=2, completion_bonus=5, invalid_action_score=-3)
    assert rewards(env, ["?", *env.solve()]) == [-3, 2, 2, 2, 2, 2, 7]
    end = env.render()
    for action in ("erase 1,1", "1,1,1", "?"):
        observation, reward, done, info = env.step(action)
        assert (observation, reward, done, info["success"]) == (end, 0, True, True)
    assert env.solve() == []


def test_a_cell_pays_once_however_its_numbers_are_cycled(fixed):
    right, wrong, erase = "1 at 1,1", "2 at 1,1", "erase 1,1"
    assert rewards(fixed(), [right, wrong, right, right, erase, right]) == [1, 0, 0, 0, 0, 0]
    assert rewards(fixed(), [erase, wrong, right, wrong, erase, right]) == [0, 0.5, 0, 0, 0, 0]


def test_a_reset_lets_cells_pay_again(fixed):
    env = fixed()
    start = env.render()
    env.step("1,1,1")
    assert env.reset() == start
    assert env.step("1,1,1")[1] == 1


def test_refused_moves_count_toward_max_steps(fixed):
    env = fixed(GIVENS, max_steps=7)
    env.step("?")
    plan = env.solve()
    assert len(plan) == 6
    assert [env.step("?")[2] for _ in range(6)] == [False] * 5 + [True]
    assert env.solve() is None
    assert rewards(env, plan) == [0] * 6


def test_the_solver_erases_where_two_wrong_numbers_block_each_other(fixed):
    env = fixed(".23. 3..2 2.43 .321")
    assert rewards(env, ["4 at 1,1", "1 at 2,2", "1 at 1,1", "4 at 2,2"]) == [0.5, 0.5, -0.1, -0.1]
    plan = env.solve()
    assert (len(plan), sum(move.startswith("erase") for move in plan)) == (7, 1)
    assert [env.step(move)[3]["success"] for move in plan] == [False] * 6 + [True]


@given(st.sampled_from([4, 9]), st.integers(0, 3), st.integers(0, 400), st.integers(0, 2**32))
def test_the_solver_wins_after_any_detour_and_no_detour_earns_more(size, seed, length, luck):
    env, rng = (
        make("SimpleSudoku", grid_size=size, difficulty="hard", max_steps=999, invalid_action_score=0),
        random.Random(luck),
    )
    env.reset(seed)
    direct, total, guessed = len(env.solve()) + 10, 0.0, False
    for _ in range(length):
        row, column, number = (rng.randint(1, size) for _ in range(3))
        _, reward, _, _ = env.step(f"erase {row},{column}" if rng.random() < 0.05 else f"{row},{column},{number}")
        total, guessed = total + reward, guessed or reward == 0.5
    steps = [env.step(move) for move in env.solve()]
    assert all(info["action_is_effective"] for *_, info in steps)
    assert env.step("")[3]["success"]
    total += sum(reward for _, reward, _, _ in steps)
    assert total < direct if guessed else total == direct


def test_the_three_renderings(fixed):
    def after_moves(**config):
        env = fixed(**config)
        rewards(env, ["2 at 1,1", "4 at 2,2", "4 at 1,3"])
        return env.render()

    detailed = """\
   1  2   3  4
1  2  . | . *4*
2 [3] 4 |[1] .
  ------+------
3  . [1]|*4* .
4 [4] . | . [1]
Key: [n] given, n yours, . empty, *n* in the way of your last move
Refused: 4 at 1,3 clashes in its row and column and box. That cell allows: 3."""
    progress = """
Filled 2 of 9 blanks. Used 3 of 81 steps.
Wrong cells: 1,1
Candidates:
1,2: nothing
1,3: 3
2,4: 2
3,1: nothing
3,4: 2 3
4,2: 2 3
4,3: 2 3"""
    assert after_moves(render_format="simple") == "2 . . 4\n3 4 1 .\n. 1 4 .\n4 . . 1"
    assert after_moves(render_format="detailed") == detailed
    assert after_moves(render_format="with_feedback") == detailed + progress
    assert after_moves(show_valid_numbers=False) == detailed.removesuffix(" That cell allows: 3.")
    quiet = after_moves(show_conflicts=False)
    assert "*" not in quiet
    assert quiet.endswith("4 at 1,3 clashes. That cell allows: 3.")


def test_feedback_tells_a_right_number_from_a_legal_one(fixed):
    assert fixed().step("1 at 1,1")[0].endswith("Placed 1 at 1,1: correct.")
    observation, _, _, info = fixed().step("2 at 1,1")
    assert observation.endswith("Placed 2 at 1,1: legal, but wrong.")
    assert (info["action_is_valid"], info["correct_placement"]) == (True, False)


@pytest.mark.parametrize(
    ("config", "listed_from"), [({}, 10), ({"show_candidates": True, "render_format": "simple"}, 32)]
)
def test_candidates_are_listed_near_the_end_or_on_request(config, listed_from):
    env = make("SimpleSudoku", **config)
    for empty in range(32, 0, -1):
        listed = env.render().partition("Candidates:\n")[2].splitlines()
        assert len(listed) == (empty if empty <= listed_from else 0)
        env.step(env.solve()[0])


def test_the_default_max_steps_is_enough_for_the_hardest_puzzle():
    env = make("LargeSudoku", difficulty="hard")
    assert "1 to 16" in env.legend()
    assert rewards(env, env.solve()) == [1] * 152 + [11]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *[("grid_size", 6), ("difficulty", "expert"), ("render_format", "image"), ("max_steps", 31)],
        *[("correct_placement_score", -1), ("completion_bonus", math.nan), ("invalid_action_score", 0.1)],
    ],
)
def test_settings_that_break_the_game_are_refused(key, value):
    with pytest.raises(ConfigError, match=f"env_config.{key} "):
        SudokuEnvConfig(**{key: value})
