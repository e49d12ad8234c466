import numpy as np
import pytest

from ragen.env import make
from ragen.env.sokoban import SokobanEnv

CORRIDOR = ("######", "#@$ .#", "######")
EVERY_KIND = ("######", "#+$ *#", "#.$  #", "######")


def test_a_win_in_n_moves_returns_eleven_less_a_tenth_of_n(start):
    env = start(*CORRIDOR)
    info = {"success": False, "action_is_valid": True, "action_is_effective": True}
    assert env.step("Right") == ("######\n#_PXO#\n######", pytest.approx(-0.1), False, info)
    assert env.step("Right") == ("######\n#__P√#\n######", pytest.approx(10.9), True, info | {"success": True})


def test_a_box_that_leaves_its_target_gives_its_reward_back(start):
    env = start("#######", "#@$.  #", "# $.  #", "#######")
    assert [env.step("Right")[1] for _ in range(3)] == pytest.approx([0.9, -1.1, -0.1])


def test_pushing_from_one_target_to_another_earns_nothing(start):
    assert start("######", "#@*. #", "# $  #", "######").step("Right")[1] == pytest.approx(-0.1)


@pytest.mark.parametrize(("action", "cell"), [(1, (1, 2)), (2, (3, 2)), (3, (2, 1)), (4, (2, 3))])
def test_ids_mean_up_down_left_right(start, action, cell):
    env = start("######", "#   .#", "# @ $#", "#    #", "######", observation_format="coord")
    assert env.step(action)[0].endswith(f"Player: {cell}")


@pytest.mark.parametrize("action", ["Right", "right", " RIGHT\n", 4, np.int64(4)])
def test_an_action_is_an_id_or_a_name_in_any_case(start, action):
    assert start(*CORRIDOR).step(action)[0] == "######\n#_PXO#\n######"


@pytest.mark.parametrize("row", ["#.$ @##", "# .@$##", "#@$$..#"], ids=["wall", "box at wall", "two boxes"])
def test_a_blocked_move_is_valid_but_changes_nothing(start, row):
    env = start("#######", row, "#######")
    before = env.render()
    info = {"success": False, "action_is_valid": True, "action_is_effective": False}
    assert env.step("Right") == (before, pytest.approx(-0.1), False, info)


def test_walking_away_does_not_pull_a_box(start):
    assert start("######", "# @$.#", "######").step("Left")[0] == "######\n#P_XO#\n######"


@pytest.mark.parametrize("junk", ["", "jump", "Up || Down", "\0", 0, 5, -1, 1.5, float("nan"), None, [1], {}, b"Up"])
def test_junk_is_invalid_and_counts_toward_the_step_limit(start, junk):
    env = start(*CORRIDOR, max_steps=2)
    before = env.render()
    info = {"success": False, "action_is_valid": False, "action_is_effective": False}
    assert env.step(junk) == (before, pytest.approx(-0.1), False, info)
    assert env.step(junk)[2] is True


def test_a_finished_episode_stays_as_it_is(start):
    env = start("#####", "#@$.#", "#####")
    final = env.step("Right")[0]
    observation, reward, done, info = env.step("Left")
    assert (observation, reward, done, info["success"]) == (final, 0, True, True)


def test_reset_restores_the_level_and_the_steps(start):
    env = start(*CORRIDOR, max_steps=2)
    first = env.render()
    env.step("Right")
    assert env.reset(seed=0) == first
    assert env.step("Right")[2] is False


def test_stepping_before_reset_says_what_to_do():
    with pytest.raises(RuntimeError, match="reset"):
        SokobanEnv().step("Up")


def test_grid_shows_every_kind_of_cell(start):
    env = start(*EVERY_KIND)
    assert env.render() == env.render() == "######\n#SX_√#\n#OX__#\n######"


def test_coord_lists_walls_as_it_has_no_grid(start):
    assert start("#####", "#@$.#", "#####", observation_format="coord").render().split("\n") == [
        "Board: 3 rows, 5 columns, zero-indexed",
        "Walls: (0, 0), (0, 1), (0, 2), (0, 3), (0, 4), (1, 0), (1, 4), (2, 0), (2, 1), (2, 2), (2, 3), (2, 4)",
        "Targets: (1, 3)",
        "Boxes: (1, 2)",
        "Player: (1, 1)",
    ]


def test_grid_coord_lists_the_pieces_and_leaves_walls_to_the_grid(start):
    observation = start(*EVERY_KIND, observation_format="grid_coord").render()
    assert "Targets: (2, 1)\nBoxes: (1, 2), (2, 2)\nBoxes on target: (1, 4)\nPlayer on target: (1, 1)" in observation
    assert observation.endswith("######\n#SX_√#\n#OX__#\n######")
    assert "Walls" not in observation


def test_the_legend_explains_the_symbols_in_use():
    assert make("SokobanDifferentGridVocab").legend() == (
        "Symbols: W wall, . floor, G target, C box on target, B box, A player, @ player on target"
    )


@pytest.mark.parametrize(("name", "symbols", "hint"), [("grid", 1, 0), ("coord", 0, 1), ("grid_coord", 1, 1)])
def test_the_legend_explains_only_what_the_format_shows(name, symbols, hint):
    legend = make("SimpleSokoban", observation_format=name).legend()
    assert (legend.count("# wall"), legend.count("(row, column)")) == (symbols, hint)


def test_renamed_actions_are_used_throughout(start):
    env = start(*CORRIDOR, action_lookup={4: "East"})
    assert env.legal_actions() == ["Up", "Down", "Left", "East"]
    assert env.solve() == ["East", "East"]
    assert [env.step(name)[3]["action_is_valid"] for name in ("Right", "east")] == [False, True]


def test_the_task_key_is_the_starting_position_however_it_is_shown(start):
    env = start(*CORRIDOR, grid_lookup={0: "W"}, observation_format="coord")
    env.step("Right")
    assert env.task_key() == "######\n#@$ .#\n######"


def test_training_and_validation_share_no_level_across_tags():
    def keys(tag, mode):
        env = make(tag)
        return {env.reset(seed, mode) and env.task_key() for seed in range(150)}

    train, val = keys("CoordSokoban", "train"), keys("SokobanDifferentGridVocab", "val")
    assert min(len(train), len(val)) > 100
    assert not train & val


def test_unseeded_resets_continue_from_the_last_seed():
    first, second = ([env.reset(7), env.reset(), env.reset()] for env in (SokobanEnv(), SokobanEnv()))
    assert first == second
    assert len(set(first)) == 3
