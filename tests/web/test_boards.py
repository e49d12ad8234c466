import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ragen.env import make
from ragen.env.multi_agent import random_bot
from ragen.web.boards import board_of, phase_of

FORMATS = ["grid", "coord", "grid_coord"]
SOKOBAN = {"#": "wall", " ": "floor", ".": "target", "*": "box target", "$": "box", "@": "player", "+": "player target"}


def states(env, seeds=range(6)):
    """The environment after each move of random play and of the solver's, to the end."""
    for seed in seeds:
        env.reset(seed=seed)
        rng, done = random.Random(seed), False
        plan = list(env.solve() or ()) if seed % 2 else []
        for _ in range(60):
            yield env
            if done:
                break
            chance = env.sample_action(rng) if hasattr(env, "sample_action") else rng.choice(env.legal_actions())
            done = env.step(plan.pop(0) if plan else chance)[2]


@pytest.mark.parametrize("observation_format", FORMATS)
@pytest.mark.parametrize("symbols", [{}, {0: "W", 1: ".", 4: "[]", 5: "(", 6: "(("}])
def test_sokoban_is_drawn_as_it_stands(observation_format, symbols):
    config = {"observation_format": observation_format, "grid_lookup": symbols, "dim_x": 6, "dim_y": 7}
    for env in states(make("SimpleSokoban", **config)):
        expected = [[SOKOBAN[cell] for cell in row] for row in env.board.to_text().splitlines()]
        assert board_of("sokoban", config, env.render()) == {"kind": "sokoban", "rows": expected}


def test_a_lake_is_drawn_the_same_from_each_format():
    assert board_of("frozen_lake", None, "P_\nOG")["rows"] == [["player", "ice"], ["hole", "goal"]]
    drawn = [
        [
            board_of("frozen_lake", None, env.render())
            for env in states(make("FrozenLake", observation_format=f), range(20))
        ]
        for f in FORMATS
    ]
    assert drawn[0] == drawn[1] == drawn[2]
    assert {cell for board in drawn[0] for row in board["rows"] for cell in row} >= {"player hole", "player goal"}


@pytest.mark.parametrize("size", [4, 9, 16])
@pytest.mark.parametrize("render_format", ["simple", "detailed", "with_feedback"])
def test_sudoku_has_each_number_in_its_cell(size, render_format):
    for env in states(make("SimpleSudoku", grid_size=size, render_format=render_format), range(2)):
        cells = [cell for row in board_of("sudoku", None, env.render())["rows"] for cell in row]
        assert [0 if cell == "empty" else int(cell.split()[1]) for cell in cells] == list(env._grid)
        if render_format != "simple":
            assert {at for at, cell in enumerate(cells) if "clash" in cell} == set(env._feedback.marked)
            givens = {at for at, number in enumerate(env._puzzle.givens) if number} - set(env._feedback.marked)
            assert {at for at, cell in enumerate(cells) if "given" in cell} == givens


@pytest.mark.parametrize("render_mode", ["grid", "letters"])
def test_tic_tac_toe_is_the_same_board_from_either_seat(render_mode):
    game, rng = make("TicTacToeDuel", render_mode=render_mode), random.Random(0)
    while active := game.active_seats():
        assert board_of("tic_tac_toe_duel", None, game.render(active[0])) is not None
        game.step({active[0]: random_bot(game, active[0], rng)})
        for seat in (*game.seats, *[None] * bool(game.active_seats())):
            rows = board_of("tic_tac_toe_duel", None, game.render(seat or game.board.to_move), seat)["rows"]
            assert "".join(cell.replace("empty", ".") for row in rows for cell in row) == game.board.marks


@pytest.mark.parametrize("tag", ["Diplomacy", "DiplomacyPress"])
@pytest.mark.parametrize("observation", ["json", "compact"])
def test_a_diplomacy_observation_names_its_phase(tag, observation):
    game, rng, kinds = make(tag, observation=observation, horizon=3), random.Random(0), set()
    while active := game.active_seats():
        assert phase_of(game.render(active[0])) == game.board.phase
        kinds.add(game.board.kind)
        game.step({seat: game.bots["dumbbot"](game, seat, rng) for seat in active})
    assert kinds == {"M", "R", "A"}


@given(
    st.sampled_from(["sokoban", "frozen_lake", "sudoku", "tic_tac_toe", "lean"]),
    st.sampled_from(["", "Board: 3 rows, 3 columns\nPlayer: ", "Board: 0 rows, 9 columns"]),
    st.text("#_OXPG.|[]*(), 019ABC\n", max_size=40),
)
def test_any_other_text_is_no_board_or_a_rectangle(env_type, start, text):
    board = board_of(env_type, None, start + text)
    assert board is None or len({len(row) for row in board["rows"]}) == 1
