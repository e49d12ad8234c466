import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ragen.env.sokoban.board import SokobanBoard
from ragen.env.sokoban.generator import generate_level
from ragen.env.sokoban.solver import shortest_solution


def fewest_moves(board):
    """Breadth-first search with no pruning and no estimate."""
    moves, layer, seen = 0, {board}, {board}
    while layer and not any(position.solved for position in layer):
        layer = {position.move(action) for position in layer for action in (1, 2, 3, 4)} - seen
        seen |= layer
        moves += 1
    return moves if layer else None


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(st.integers(1, 5), st.integers(0, 30), st.lists(st.integers(1, 4), max_size=8))
def test_the_solver_agrees_with_exhaustive_search_from_any_position(boxes, seed, actions):
    board = generate_level(6, 6, boxes, 300, seed)
    for action in actions:
        board = board.move(action)
    solution = shortest_solution(board, max_moves=1000)
    assert (None if solution is None else len(solution)) == fewest_moves(board)
    for action in solution or []:
        board = board.move(action)
    assert board.solved == (solution is not None)


def test_the_solution_walks_around_a_box_and_follows_the_episode(start):
    env = start("######", "#.@$ #", "#    #", "######")
    assert env.solve() == ["Down", "Right", "Right", "Up", "Left", "Left"]
    env.step("Down")
    assert env.solve() == ["Right", "Right", "Up", "Left", "Left"]


def test_a_cornered_box_has_no_solution(start):
    env = start("######", "#.@$ #", "#    #", "######")
    env.step("Right")
    assert env.solve() is None


def test_a_solved_level_needs_no_actions(start):
    env = start("#####", "#@$.#", "#####")
    env.step("Right")
    assert env.solve() == []


@pytest.mark.parametrize(("max_steps", "solution"), [(1, None), (2, ["Right", "Right"])])
def test_a_solution_must_fit_in_the_steps_left(start, max_steps, solution):
    assert start("######", "#@$ .#", "######", max_steps=max_steps).solve() == solution


def test_giving_up_is_logged(caplog):
    board = SokobanBoard.from_text("########\n#@$   .#\n########")
    assert shortest_solution(board, max_moves=100, max_positions=2) is None
    assert "gave up" in caplog.text
