import hashlib

import pytest

from ragen.env.data.pool import TaskPool
from ragen.env.holdout import candidate_seeds, draw_task, split_of
from ragen.errors import ConfigError, DataError

KEYS = [f"task {number}" for number in range(5000)]


def test_the_side_of_a_task_is_a_fixed_hash_of_its_key():
    for key in KEYS[:50]:
        digest = hashlib.blake2b(b"split\x1f" + key.encode(), digest_size=8).hexdigest()
        assert split_of(key) == ("val" if int(digest, 16) // 2 % 5 == 0 else "train")


def test_one_task_in_five_is_held_out():
    assert sum(split_of(key) == "val" for key in KEYS) == pytest.approx(1000, abs=90)


def test_stand_in_seeds_follow_the_seed_and_fit_32_bits():
    first, *others = candidate_seeds(2**40)
    assert first == 2**40
    assert len(set(others)) == len(others) and max(others) < 2**32


def test_the_sides_share_no_task_however_few_there_are():
    train, val = ({draw_task(lambda s: s % 30, str, seed, mode) for seed in range(300)} for mode in ("train", "val"))
    assert train.isdisjoint(val)
    assert train | val == set(range(30))


def test_with_no_mode_a_seed_keeps_its_own_task():
    assert [draw_task(lambda s: s, str, seed, None) for seed in range(20)] == list(range(20))


def test_a_single_task_cannot_be_on_both_sides():
    other_side = "val" if split_of("only") == "train" else "train"
    with pytest.raises(ConfigError, match="too few distinct tasks"):
        draw_task(lambda seed: "only", str, 0, other_side)
    with pytest.raises(DataError, match=r"one\.csv .* two different tasks"):
        TaskPool(["only", "only"], str, "one.csv").pick(0, other_side)


def test_an_unknown_mode_is_refused():
    with pytest.raises(ConfigError, match="mode is 'test'"):
        draw_task(str, str, 0, "test")
    with pytest.raises(ConfigError, match="mode is 'test'"):
        TaskPool(KEYS[:9], str, "").pick(0, "test")


def test_a_pool_walks_through_each_side_in_order():
    pool = TaskPool(KEYS[:40], str, "")
    val = [key for key in KEYS[:40] if split_of(key) == "val"]
    assert [pool.pick(seed, "val") for seed in range(2 * len(val))] == val + val
    assert pool.pick(41, None) == "task 1"


@pytest.mark.parametrize("side", ["train", "val"])
def test_a_pool_whose_tasks_all_hash_to_one_side_still_has_two(side):
    tasks = [key for key in KEYS[:60] if split_of(key) == side][:3]
    splits = [
        [{TaskPool(order, str, "").pick(seed, mode) for seed in range(6)} for mode in ("train", "val")]
        for order in (tasks, tasks[::-1] * 2)
    ]
    train, val = splits[0]
    assert train.isdisjoint(val) and train | val == set(tasks)
    assert splits[0] == splits[1]
