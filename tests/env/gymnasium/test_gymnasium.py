"""The Gymnasium adapter, on Gymnasium's own environments and on one whose spaces a test chooses."""

import random
import re
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from ragen.env import make
from ragen.env.gymnasium import GymnasiumEnv, GymnasiumEnvConfig
from ragen.env.registry import env_factory
from ragen.errors import ConfigError

COLOURS = {"yellow background": "taxi", "green background": "full", "bold blue": "passenger", "magenta": "goal"}


def adapt(id, **settings):
    return GymnasiumEnv(GymnasiumEnvConfig(id, **settings))


class Echo(gymnasium.Env):
    """Always shows `value`. Each step pays 1, and the second ends the episode."""

    def __init__(self, shows, value, takes):
        self.observation_space, self.value, self.action_space = shows, value, takes

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.value, {}

    def step(self, action):
        assert action in self.action_space
        self.steps += 1
        return self.value, 1, self.steps == 2, False, {"yes": True, "no": False}


@pytest.fixture
def echo(monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Echo-v0", gymnasium.envs.registration.EnvSpec("Echo-v0", Echo))

    def build(shows=None, value=0, takes=None, kwargs=(), **settings):
        given = {"shows": shows or spaces.Discrete(1), "value": value, "takes": takes or spaces.Discrete(2)}
        return adapt("Echo-v0", kwargs=given | dict(kwargs), **settings)

    return build


@pytest.mark.large
def test_taxi_is_won_from_every_start_within_its_budget():
    env, lengths = make("Taxi"), {}
    for seed in range(3000):
        if (start := env.reset(seed)) not in lengths:
            plan = env.solve()
            steps = [env.step(action) for action in plan]
            assert all(info["action_is_valid"] for *_, info in steps)
            assert [reward for _, reward, _, _ in steps] == [-1] * (len(plan) - 1) + [20]
            assert steps[-1][2:] == (True, steps[-1][3] | {"success": True, "terminated": True, "truncated": False})
            lengths[start] = len(plan)
    assert (len(lengths), max(lengths.values())) == (300, 18)


def test_a_caption_that_appears_later_does_not_move_the_player():
    env = env_factory("gymnasium", {"id": "FrozenLake-v1", "kwargs": {"is_slippery": False}})()
    assert env.reset(0).endswith("'S' at row 1, column 0") and env.step(0)[0].endswith("'S' at row 1, column 0")


def test_the_plain_text_of_taxi_gives_its_whole_state():
    env, real = make("Taxi", color_vocab=COLOURS), gymnasium.make("Taxi-v4")
    for seed in range(15):
        text, (state, _) = env.reset(seed), real.reset(seed=seed)
        for action in env.solve():
            found = re.findall(r"^(\w+): .*row (\d), column (\d)$", text, re.MULTILINE)
            cells = {name: (int(row) - 1, int(column) // 2) for name, row, column in found}
            stands = real.unwrapped.locs
            passenger = 4 if "full" in cells else stands.index(cells["passenger"])
            taxi = cells.get("full") or cells["taxi"]
            assert real.unwrapped.encode(*taxi, passenger, stands.index(cells["goal"])) == state
            assert "\x1b" not in text
            mask = real.unwrapped.action_mask(state)
            names = list(env.config.action_lookup.values())
            assert env.legal_actions() == [name for name, allowed in zip(names, mask, strict=True) if allowed]
            text, state = env.step(action)[0], real.step(names.index(action))[0]


def test_a_masked_action_is_invalid_and_pays_what_the_environment_pays():
    env = make("Taxi")
    _, reward, done, info = env.step("dropoff")
    assert (reward, done, info["action_is_valid"], info["action_is_effective"]) == (-10, False, False, False)
    assert "Dropoff" in env.legend()


def test_taxi_is_held_out_by_its_start():
    env = make("Taxi")
    train, val = ({env.reset(seed, mode) for seed in range(-100, 100)} for mode in ("train", "val"))
    assert train.isdisjoint(val)
    assert env.reset(2**70) == make("Taxi").reset(2**70)


def test_an_environment_with_one_start_is_held_out_by_seed():
    env = adapt("gymnasium.envs.toy_text:CliffWalking-v1", success="terminated")
    assert env.reset(1, "train") == env.reset(1, "val")
    assert len(plan := env.solve()) == 13
    assert [env.step(action)[3]["success"] for action in plan] == [False] * 12 + [True]
    assert env.step(plan[0])[1:3] == (0, True)


def test_a_file_can_register_the_environment(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    (tmp_path / "pond.py").write_text(
        "import gymnasium\n"
        "gymnasium.register('Pond-v0', 'gymnasium.envs.toy_text:FrozenLakeEnv', kwargs={'desc': ['SFG']})"
    )
    assert adapt(f"{tmp_path}/pond.py:Pond-v0").render() == "\nSFG\nred background: 'S' at row 1, column 0"
    del gymnasium.registry["Pond-v0"]


def test_replanning_beats_slippery_ice_and_each_episode_has_its_own_luck():
    env, outcomes = adapt("FrozenLake-v1"), []
    for episode in range(8):
        env.reset(0)
        env.seed_episode(episode)
        steps = 0
        while plan := env.solve():
            steps, info = steps + 1, env.step(plan[0])[3]
        outcomes.append((steps, info["success"]))
    assert len(set(outcomes)) > 4
    assert sum(won for _, won in outcomes) >= 4  # random moves win about 1 in 70


def test_there_is_no_plan_without_a_table_or_a_way():
    assert adapt("Blackjack-v1").solve() is None
    assert adapt("FrozenLake-v1", kwargs={"desc": ["SH", "HG"]}).solve() is None


@pytest.mark.parametrize(
    ("settings", "limit", "won"),
    [
        *[({}, 9, True), ({}, 1, False), ({"success": "terminated"}, 1, False)],
        *[({"success": "return", "min_return": least}, 1, least == 1) for least in (1, 2)],
        *[({"success": "info", "info_key": key}, 9, key == "yes") for key in ("yes", "no")],
    ],
)
def test_success_follows_its_rule(echo, settings, limit, won):
    env = echo(kwargs={"max_episode_steps": limit}, **settings)
    *earlier, (_, _, done, info) = [env.step("1") for _ in range(min(limit, 2))]
    assert not any(step[2] or step[3]["success"] for step in earlier)
    assert (done, info["success"], info["truncated"], info["terminated"]) == (True, won, limit == 1, limit > 1)


def test_nested_observations_are_written_out(echo):
    parts = {"bits": spaces.MultiBinary(2), "grid": spaces.MultiDiscrete([[2, 2], [2, 2]]), "say": spaces.Text(9)}
    shows = spaces.Dict(parts | {"pair": spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Text(9)])})
    value = {"bits": np.int8([1, 0]), "grid": np.eye(2, dtype=int), "say": "hi", "pair": (np.int64(-1), "a")}
    assert echo(shows, value).render() == "bits: [1, 0]\ngrid: [[1, 0], [0, 1]]\nsay: hi\npair: (-1, 'a')"


@pytest.mark.parametrize(
    ("takes", "good", "bad", "listed"),
    [
        (spaces.Discrete(3, start=-1), ["-1", " 1 ", 0], ["2", 2, True], ["-1", "0", "1"]),
        (spaces.Discrete(10**9, start=5), ["5", "1000000004"], ["4", "5 6"], []),
        (spaces.MultiDiscrete([2, 3], start=[0, 5]), ["1, 7", "[0 5]"], ["1", "1, 8", "1,7,0", 1], []),
        (spaces.Text(3, charset="ab"), ["a", "bab"], ["c", "abab", 0], []),
    ],
    ids=["start", "huge", "multi", "text"],
)
def test_only_members_of_the_action_space_reach_the_environment(echo, takes, good, bad, listed):
    env = echo(takes=takes, invalid_action_reward=-2)
    assert env.legal_actions() == listed
    for action in [*good, *(env.sample_action(random.Random(seed)) for seed in range(5))]:
        env.reset(0)
        assert env.step(action)[1] == 1
    for action in [*bad, "", None, b"1", "9" * 5000, "\u0661", "\0\ud800"]:
        assert env.step(action)[1:3] == (-2, False)


@pytest.mark.parametrize(
    ("id", "settings", "message"),
    [
        ("CartPole-v1", {}, "observation space of CartPole-v1 is Box"),
        ("Pendulum-v1", {}, "action space is Box"),
        ("Taxy-v4", {}, "Did you mean: `Taxi`"),
        ("no_such_module:Maze-v0", {}, "no_such_module"),
        ("Taxi-v4", {"kwargs": {"rainy": True}}, "kwargs.*rainy"),
        ("Taxi-v4", {"kwargs": {"render_mode": "human"}}, "Set observation_format"),
        ("Taxi-v4", {"action_lookup": {1: "Up"}}, r"a name for each action of Discrete\(6\)"),
        ("Taxi-v4", {"color_vocab": {"magneta": "goal"}}, "Did you mean 'magenta'"),
        ("Taxi-v4", {"success": "return"}, "min_return"),
        ("Blackjack-v1", {"observation_format": "ansi"}, "no ansi rendering"),
        ("Blackjack-v1", {"color_vocab": {"red": "ace"}}, "color_vocab"),
    ],
)
def test_what_cannot_work_is_refused(id, settings, message):
    with pytest.raises(ConfigError, match=message):
        adapt(id, **settings)
