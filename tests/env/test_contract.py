"""What FrozenLake, Bandit and Countdown all promise."""

import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from ragen.env import REGISTERED_ENVS, make

each_type = pytest.mark.parametrize("env_type", ["frozen_lake", "bandit", "countdown"])


@each_type
def test_it_works_with_no_config_and_no_seed(env_type):
    env = REGISTERED_ENVS[env_type]()
    assert env.render()
    assert len({env.reset() for _ in range(20)}) > 1


@each_type
@pytest.mark.parametrize("seed", [0, -5, 2**70, np.int64(7)])
def test_a_seed_means_one_task_whatever_came_before(env_type, seed):
    fresh, used = REGISTERED_ENVS[env_type](), REGISTERED_ENVS[env_type]()
    used.reset(99)
    used.step(used.solve()[0])
    assert fresh.reset(seed) == used.reset(int(seed)) == used.render() == used.render()
    action = fresh.solve()[0]
    assert fresh.step(action) == used.step(action)


@each_type
@pytest.mark.parametrize("junk", ["", "jump", "\0\ud800", "9" * 5000, 99, -1, None, 2.5, [1], b"Left"], ids=type)
def test_junk_is_an_invalid_action(env_type, junk):
    env = REGISTERED_ENVS[env_type]()
    before = env.reset(3)
    observation, reward, _, info = env.step(junk)
    assert (observation, reward) == (before, 0.0)
    assert info == {"success": False, "action_is_valid": False, "action_is_effective": False}


@each_type
def test_global_generators_are_left_alone(env_type):
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]

    env_class, before = REGISTERED_ENVS[env_type], states()
    env = env_class()
    env.reset()
    env.step(env.solve()[0])
    assert states() == before


@pytest.mark.parametrize("tag", ["FrozenLake", "Countdown"])
def test_training_never_meets_a_validation_task(tag):
    env, keys = make(tag), {"train": set(), "val": set()}
    for mode in keys:
        for seed in range(250):
            env.reset(seed, mode)
            keys[mode].add(env.task_key())
    assert keys["train"].isdisjoint(keys["val"])
    assert len(keys["val"]) > 150


def test_tasks_are_the_same_in_another_process():
    tags = ["FrozenLake", "Bandit", "Countdown"]
    script = f"from ragen.env import make; print([make(tag).reset(11, 'val') for tag in {tags}])"
    output = subprocess.check_output(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[2], env={**os.environ, "PYTHONHASHSEED": "123"}
    )
    assert output.decode().strip() == str([make(tag).reset(11, "val") for tag in tags])
