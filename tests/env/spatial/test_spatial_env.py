import dataclasses
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ragen.env import make
from ragen.env.spatial import SpatialEnv
from ragen.env.spatial.room import Pose, SpatialRoom
from ragen.errors import ConfigError
from tests.env.spatial import spatial_oracle as oracle


@pytest.fixture
def env():
    """The answer is B, in this room:

    . . . . . . .
    . . > . . . .    the lamp, at (-1, 3), faces east
    . . . . . . .
    . . . . . . v    the sofa, at (3, 1), faces south
    . . . S . . .
    . . . . . . .
    . . . ^ . . .    the bed, at (0, -2), faces north
    """
    env = SpatialEnv()
    room = SpatialRoom((10, 10), {"lamp": Pose((-1, 3), 1), "sofa": Pose((3, 1), 2), "bed": Pose((0, -2), 0)})
    choices = dict.fromkeys("ABCD", env._task.choices["A"]._replace(room=room))
    env._task = dataclasses.replace(env._task, question="Which?", choices=choices, answer="B")
    return env


def test_a_walk_worked_out_by_hand(env):
    env.step("Actions: [Observe()]")
    env.step("Actions: [Rotate(90), JumpTo(sofa), Rotate(180), Observe()]")
    env.step("Actions: [JumpTo(bed), Observe()]")
    observation, reward, done, _ = env.step("Actions: [Return(), Rotate(-180), Observe()]")
    assert (reward, done) == (-0.1, False)
    assert observation.splitlines() == [
        "Objects: bed, lamp, sofa",
        "Question: Which?",
        "Seen from the start, facing north: lamp (slightly left, distance 2-4, facing right)",
        "Seen from the sofa, facing west: bed (left, distance 4-8, facing right); "
        "lamp (right, distance 4-8, facing backward)",
        "Seen from the bed, facing west: nothing",
        "Seen from the start, facing south: bed (ahead, distance 0-2, facing backward)",
        "You are at the start, facing south. Exploring steps left: 6",
    ]


@pytest.mark.parametrize("name", ["bed", "unicorn", "start"])
def test_a_jump_to_something_out_of_view_costs_the_step_and_moves_nothing(env, name):
    observation, reward, done, info = env.step(f"Actions: [Rotate(90), JumpTo({name}), Observe()]")
    assert (reward, done, info["action_is_valid"], info["action_is_effective"]) == (-0.1, False, True, False)
    assert "not in view" in observation
    assert "Seen from" not in observation
    assert observation.endswith("You are at the start, facing north. Exploring steps left: 9")


def test_a_repeated_view_costs_a_step_and_adds_nothing(env):
    assert env.step("Observe()")[3]["action_is_effective"]
    observation, reward, _, info = env.step("Rotate(360), Observe()")
    assert (reward, info["action_is_effective"], observation.count("Seen from")) == (-0.1, False, 1)


@pytest.mark.parametrize("action", ["Actions: [Term(B)]", "Term(B)", " actions:[ term( 'b' ) ]\n", '[Term("B")]'])
def test_the_right_letter_pays_once(env, action):
    _, reward, done, info = env.step(action)
    assert (reward, done, info["success"]) == (10, True, True)
    assert env.step(action)[1:3] == (0, True)
    assert env.solve() == []


@pytest.mark.parametrize(("answer", "is_valid"), [("A", True), ("E", False), ("AB", False), ("B or C", False)])
def test_any_other_answer_loses_for_good(env, answer, is_valid):
    _, reward, done, info = env.step(f"Term({answer})")
    assert (reward, done, info["success"], info["action_is_valid"]) == (-1, True, False, is_valid)
    _, reward, _, info = env.step("Term(B)")
    assert (reward, info["success"], env.solve()) == (0, False, None)


MALFORMED = [
    *("", "B", "Actions: []", "Term()", "Term(A, B)", "Term(A), Term(B)", "Rotate(90), Term(B)", "Observe(), Term(B)"),
    *("Rotate(90)", "Observe(), Observe()", "Observe(), Rotate(90)", "Observe(lamp)", "[Observe()", "Fly(), Observe()"),
    *(f"Rotate({degrees}), Observe()" for degrees in ("45", "", "left", "9" * 5000, "\u0669\u0660", "9_0")),
    *("\0\ud800", "Rotate(90), " * 10_000 + "Observe()", None, 1, b"Term(B)", ["Term(B)"]),
]


@pytest.mark.parametrize("action", MALFORMED, ids=lambda action: ascii(action)[:30])
def test_a_malformed_action_costs_one_and_the_episode_goes_on(env, action):
    observation, reward, done, info = env.step(action)
    assert (reward, done, info["success"], info["action_is_valid"]) == (-1, False, False, False)
    assert observation.endswith("You are at the start, facing north. Exploring steps left: 9")


@pytest.mark.parametrize(("action", "cost"), [("nonsense", -1), ("Observe()", -0.1)])
def test_unparseable_actions_count_towards_the_step_limit_like_any_other(env, action, cost):
    assert [env.step(action)[1:3] for _ in range(12)] == [(cost, False)] * 10 + [(-1, True), (0, True)]


def test_the_answer_may_follow_the_last_exploring_step(env):
    for _ in range(10):
        env.step("Observe()")
    assert env.render().endswith("answer now.")
    assert env.step("Term(B)")[1] == 10


def test_rendering_twice_shows_the_same_and_changes_nothing(env):
    for action in "Observe()", "nonsense", "JumpTo(bed), Observe()", "Term(B)":
        assert env.step(action)[0] == env.render() == env.render()


MOVES = st.sampled_from(["Rotate(90)", "Rotate(180)", "Return()", "JumpTo(0)", "JumpTo(1)", "JumpTo(2)", "?"])


@given(st.integers(0, 40), st.lists(st.lists(MOVES, max_size=3), max_size=10))
def test_solve_wins_after_any_wandering(seed, wandering):
    env = SpatialEnv()
    env.reset(seed)
    for moves in wandering:
        action = ", ".join([*moves, "Observe()"])
        for number, name in enumerate(env._task.room.objects):
            action = action.replace(f"JumpTo({number})", f"JumpTo({name})")
        env.step(action)
    before = env.render()
    *exploration, answer = env.solve()
    assert env.render() == before
    assert all(env.step(action)[3]["action_is_effective"] for action in exploration)
    if len(wandering) <= 2:  # any kind can be settled in the eight steps that remain
        assert len(oracle.open_letters(env._task.kind, env.render(), env.legend())) == 1
    assert env.step(answer)[3]["success"]


def test_random_actions_are_guesses():
    env, rng = make("Spatial"), random.Random(0)
    assert {env.sample_action(rng) for _ in range(50)} == {f"Actions: [Term({letter})]" for letter in "ABCD"}


def test_a_seed_means_one_task_in_any_process():
    seeds = [-5, 2**70, *range(20)]
    script = f"""
from ragen.env import make
env = make("Spatial")
print([(env.reset(seed), env.task_key(), env.solve()) for seed in {seeds}])"""
    variables = {**os.environ, "PYTHONHASHSEED": "123"}
    output = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[3], env=variables)
    env = make("Spatial")
    env.step("Observe()")
    here = [(env.reset(seed), env.task_key(), env.solve()) for seed in [-5, 2**70, *np.arange(20)]]
    assert output.decode().strip() == str(here)


def test_training_never_meets_a_validation_room():
    env, keys = make("Spatial", room_size=[6, 6], n_objects=3, eval_tasks=["e2a"]), {"train": set(), "val": set()}
    for mode in keys:
        for seed in range(100):
            env.reset(seed, mode)
            keys[mode].add(env.task_key())
    assert keys["train"].isdisjoint(keys["val"])
    assert len(keys["val"]) > 90


def test_the_originals_settings_are_accepted():
    assert make("Spatial", level=0, main=6, prompt_config={}, max_exp_steps=10).render() == make("Spatial").render()


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"level": 1}, "raise room_size or n_objects"),
        ({"main": 8}, "Set room_size"),
        ({"prompt_config": {"type": "shorter"}}, "env_instruction"),
        ({"eval_tasks": []}, "one or more of dir, rot"),
        ({"eval_tasks": ["dir", "maze"]}, "one or more of dir, rot"),
        ({"max_exp_steps": 7}, "at least 8, which dir questions can need"),
        ({"room_size": [5, 20]}, "from 6 to 64"),
        ({"room_size": [20, 65]}, "from 6 to 64"),
        ({"n_objects": 2}, "greater than or equal to 3"),
        ({"n_objects": 13}, "less than or equal to 12"),
    ],
)
def test_a_bad_setting_is_refused_with_advice(settings, advice):
    with pytest.raises(ConfigError, match=f"env_config.{next(iter(settings))} .*{advice}"):
        make("Spatial", **settings)
