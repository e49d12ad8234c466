from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ragen.env import make
from ragen.env.frozen_lake import FrozenLakeEnvConfig
from ragen.env.frozen_lake.env import draw_map
from ragen.errors import ConfigError

MOVES = {"Left": (0, -1), "Down": (1, 0), "Right": (0, 1), "Up": (-1, 0)}


@pytest.fixture
def on_map(monkeypatch):
    def build(rows, **config):
        monkeypatch.setattr("ragen.env.frozen_lake.env.draw_map", lambda *_: tuple(rows.split("/")))
        env = make("FrozenLake", **{"is_slippery": False, **config})
        env.reset(0)
        return env

    return build


def next_cells(size):
    """[direction, cell] -> the cell that the move ends in, worked out without Gymnasium."""
    rows, columns = np.divmod(np.arange(size * size), size)
    return np.array([(rows + r).clip(0, size - 1) * size + (columns + c).clip(0, size - 1) for r, c in MOVES.values()])


def chance_of_goal(rows, choose, moves=10, success_rate=0.8):
    """The exact chance of winning in time, where `choose` reduces [direction, cell] to [cell]."""
    tiles, targets = np.array(list("".join(rows))), next_cells(len(rows))
    chances = (tiles == "G").astype(float)
    for _ in range(moves):
        ahead = chances[targets]
        sideways = np.roll(ahead, 1, axis=0) + np.roll(ahead, -1, axis=0)
        chosen = choose(success_rate * ahead + (1 - success_rate) / 2 * sideways, axis=0)
        chances = np.where(np.isin(tiles, ["G", "H"]), chances, chosen)
    return chances[tiles == "S"].item()


@pytest.mark.parametrize(
    ("action", "name", "board"),
    [
        (1, "Left", "___\nP__\n__G"),
        (2, "Down", "___\n___\n_PG"),
        (3, "Right", "___\n__P\n__G"),
        (4, "Up", "_P_\n___\n__G"),
    ],
)
def test_actions_are_left_down_right_up(on_map, action, name, board):
    assert on_map("FFF/FSF/FFG").step(action)[0] == board == on_map("FFF/FSF/FFG").step(name.upper())[0]


def test_an_edge_stops_the_player(on_map):
    info = {"success": False, "action_is_valid": True, "action_is_effective": False}
    assert on_map("SG/HF").step("Up") == ("PG\nO_", 0.0, False, info)


def test_the_goal_pays_once(on_map):
    env = on_map("SG/HF")
    assert env.step("Right") == (
        "_√\nO_",
        1.0,
        True,
        {"success": True, "action_is_valid": True, "action_is_effective": True},
    )
    assert env.step("Left")[:3] == ("_√\nO_", 0.0, True)
    assert env.solve() == []


def test_a_hole_ends_the_episode_for_good(on_map):
    env = on_map("SG/HF")
    assert env.step("Down")[:3] == env.step("Up")[:3] == ("_G\nX_", 0.0, True)
    assert env.solve() is None


def test_coordinates_name_every_class(on_map):
    head = "Board: 2 rows, 2 columns, zero-indexed\nStart: (0, 0)\nGoal: (0, 1)\n"
    for action, line in (
        ("Up", "Player: (0, 0)"),
        ("Right", "Player on goal: (0, 1)"),
        ("Down", "Player in hole: (1, 0)"),
    ):
        assert on_map("SG/HH", observation_format="coord").step(action)[0] == f"{head}{line}\nHoles: (1, 0), (1, 1)"


def test_a_slip_goes_to_either_side_and_never_back(on_map):
    env = on_map("FFF/FSF/FFG", is_slippery=True)
    ends = Counter(env.reset(seed) and env.step("Up")[0].replace("\n", "").index("P") for seed in range(3000))
    assert ends == pytest.approx({1: 2400, 3: 300, 5: 300}, abs=60)


def test_episodes_on_one_map_move_apart_but_share_their_luck():
    first, second = make("FrozenLake", size=8, p=1), make("FrozenLake", size=8, p=1)
    start = first.reset(4)
    second.reset(4)
    walk = [first.step(action) for action in [*MOVES] * 5]
    assert second.render() == start
    assert [second.step(action) for action in [*MOVES] * 5] == walk


def test_the_key_is_the_map_alone(on_map):
    env = on_map("SF/HG", observation_format="coord")
    env.step("Right")
    assert env.task_key() == on_map("SF/HG", is_slippery=True).task_key() != on_map("SH/FG").task_key()


def test_the_legend_follows_the_config():
    assert "20% of moves go sideways" in make("FrozenLake").legend()
    assert "66.7% of moves go sideways" in make("FrozenLake", success_rate=1 / 3).legend()
    assert "slippery" not in make("FrozenLake", is_slippery=False).legend()
    assert "(row, column)" in make("CoordFrozenLake").legend()
    assert "Symbols" not in make("FrozenLake", observation_format="coord").legend()


def test_start_and_goal_fall_anywhere_and_one_other_tile_in_ten_is_a_hole():
    maps = ["".join(draw_map(4, 0.9, seed, None)) for seed in range(1600)]
    for tile in "SG":
        assert Counter(tiles.index(tile) for tiles in maps) == pytest.approx(dict.fromkeys(range(16), 100), abs=35)
    assert "".join(maps).count("H") / (14 * 1600) == pytest.approx(0.1, abs=0.01)


@pytest.mark.large
@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(seed=st.integers(0, 10**6), size=st.integers(2, 8), p=st.sampled_from([0, 0.5, 0.7, 1]))
def test_without_slip_every_map_is_solved_by_a_shortest_path(seed, size, p):
    env = make("FrozenLake", size=size, p=p, is_slippery=False)
    env.reset(seed)
    path = env.solve()
    assert [env.step(action)[1] for action in path] == [0] * (len(path) - 1) + [1]
    assert chance_of_goal(env.task_key().split("/"), np.max, len(path) - 1, success_rate=1) == 0


def test_with_slip_the_solver_aims_away_from_danger(on_map):
    # Down is the short way, but one time in ten it slips into the hole on the left. Right cannot.
    assert on_map("HSF/FFF/FGF").solve() == ["Down", "Down"]
    assert on_map("HSF/FFF/FGF", is_slippery=True).solve()[0] == "Right"


@pytest.mark.parametrize("success_rate", [0, 1 / 3, 1])
def test_the_solver_finds_a_route_at_any_success_rate(success_rate):
    env = make("FrozenLake", size=6, p=0.7, success_rate=success_rate)
    assert all(env.reset(seed) and env.solve() for seed in range(10))


def test_replanning_after_each_move_nearly_reaches_the_ceiling():
    env, wins = make("FrozenLake"), 0
    for seed in range(123, 379):
        env.reset(seed)
        wins += sum(env.step(plan[0])[1] for _ in range(10) if (plan := env.solve()))
    assert wins / 256 > 0.92


@pytest.mark.parametrize(
    ("seeds", "mode", "chance", "ceiling"),
    [
        (range(123, 379), None, 26.8, 96.2),
        (range(123, 379), "val", 25.8, 94.9),
        pytest.param(range(4000), None, 25.2, 95.4, marks=pytest.mark.large),
        pytest.param(range(4000), "val", 26.1, 95.3, marks=pytest.mark.large),
    ],
)
def test_chance_and_ceiling_are_as_documented(seeds, mode, chance, ceiling):
    maps = Counter(draw_map(4, 0.9, seed, mode) for seed in seeds)
    for choose, percent in (np.mean, chance), (np.max, ceiling):
        total = sum(count * chance_of_goal(rows, choose) for rows, count in maps.items())
        assert 100 * total / len(seeds) == pytest.approx(percent, abs=0.05)


def test_actions_can_be_renamed(on_map):
    env = on_map("SG/HF", action_lookup={1: "West", 2: "South", 3: "East", 4: "North"})
    assert env.solve() == ["East"] and env.step("east")[1] == 1


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("size", 1),
        ("size", 1000),
        ("p", -0.1),
        ("success_rate", float("nan")),
        ("observation_format", "coords"),
        ("action_lookup", {0: "a", 1: "b", 2: "c", 3: "d"}),
        ("action_lookup", {1: "a", 2: "A", 3: "c", 4: "d"}),
    ],
)
def test_a_setting_out_of_range_is_refused(key, value):
    with pytest.raises(ConfigError, match=rf"env_config\.{key} is "):
        FrozenLakeEnvConfig(**{key: value})
