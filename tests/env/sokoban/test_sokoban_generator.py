import os
import random
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ragen.env import make
from ragen.env.sokoban import generator
from ragen.env.sokoban.generator import generate_level
from ragen.errors import ConfigError

# How many of the original RAGEN's 1,600 levels need 1, 2, ... 10, and more than 10 moves.
ORIGINAL_LENGTHS = [135, 386, 158, 242, 272, 164, 93, 89, 31, 20, 10]


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.integers(5, 7), st.integers(5, 7), st.integers(1, 2), st.integers(8, 40), st.integers(-(2**70), 2**70))
def test_every_level_is_walled_and_can_be_won(rows, columns, boxes, depth, seed):
    env = make("SimpleSokoban", dim_x=rows, dim_y=columns, num_boxes=boxes, search_depth=depth)
    grid = env.reset(seed)
    lines = grid.split("\n")
    assert lines[0] == lines[-1] == "#" * columns
    assert [line[0] + line[-1] for line in lines] == ["##"] * rows
    assert (grid.count("X"), grid.count("O") + grid.count("S"), grid.count("P") + grid.count("S")) == (boxes, boxes, 1)
    solution = env.solve()
    assert len(solution) <= depth + 1
    assert [env.step(action)[3]["success"] for action in solution] == [False] * (len(solution) - 1) + [True]


@pytest.mark.parametrize("mode", [None, "train", "val"])
def test_levels_are_as_hard_as_the_original_ones(mode):
    env = make("SimpleSokoban")
    lengths = Counter(env.reset(seed, mode) and min(len(env.solve()), 11) for seed in range(10000, 10800))
    chi_squared = 0
    for length, original in enumerate(ORIGINAL_LENGTHS, start=1):
        expected = (lengths[length] + original) / 3  # our sample is a third of the two together
        chi_squared += 1.5 * (lengths[length] - expected) ** 2 / expected
    assert chi_squared < 23.2  # the 99th percentile at 10 degrees of freedom


def test_the_smallest_room_has_its_two_levels():
    env = make("SimpleSokoban", dim_x=3, dim_y=5)
    assert {env.reset(seed).split("\n")[1] for seed in range(20)} == {"#PXO#", "#OXP#"}


def test_a_group_generates_its_level_once_and_plays_it_separately():
    generate_level.cache_clear()
    envs = [make("SimpleSokoban") for _ in range(16)]
    (first,) = {env.reset(seed=5) for env in envs}
    assert generate_level.cache_info().misses == 1
    envs[0].step(envs[0].solve()[0])
    assert envs[0].render() != first == envs[1].render()


def test_the_global_generator_is_left_alone():
    generate_level.cache_clear()
    state = random.getstate()
    make("SimpleSokoban").reset()
    assert random.getstate() == state


def test_threads_get_the_same_levels():
    def level(seed):
        return generate_level.__wrapped__(8, 8, 2, 30, seed)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(level, range(12))) == [level(seed) for seed in range(12)]


def test_levels_do_not_depend_on_the_hash_seed():
    code = "import ragen.env; env = ragen.env.make('LargerSokoban'); print([env.reset(s, 'val') for s in range(10)])"
    env = make("LargerSokoban")
    result = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": "1"}, capture_output=True, text=True
    )
    assert result.stdout.strip() == str([env.reset(seed, "val") for seed in range(10)])


@pytest.mark.parametrize("limit", ["MAX_ROOMS", "MAX_POSITIONS"])
def test_settings_that_yield_no_level_end_in_an_error(monkeypatch, limit):
    monkeypatch.setattr(generator, limit, 50)
    with pytest.raises(ConfigError, match=r"num_boxes is 7.*Lower num_boxes"):
        make("SimpleSokoban", num_boxes=7).reset(seed=0)
