import itertools

import numpy as np
import pytest

import ragen
from benchmarks.baselines import Chain, baselines, chain_of
from ragen.env import make


def test_each_sequence_wins_where_playing_it_does():
    env, sequences = make("SimpleSokoban"), list(itertools.product(range(1, 5), repeat=3))
    for seed in range(8):
        played = []
        for sequence in sequences:
            env.reset(seed)
            played.append([env.step(action) for action in sequence][-1][3]["success"])
        env.reset(seed)
        chain = chain_of(env)
        assert chain.success_by_sequence(3).tolist() == played
        assert (chain.success(3, np.mean), chain.success(3, np.max)) == (np.mean(played), max(played))


def test_chances_add_up_over_the_steps():
    chain = Chain(
        "ice", lambda _, action: [(0.8, "goal"), (0.2, "ice")] if action == 1 else [(1, "ice")], "goal".__eq__
    )
    assert chain.success(2, np.max) == pytest.approx(0.8 + 0.2 * 0.8)
    assert chain.success(2, np.mean) == pytest.approx(0.2 + 0.8 * 0.2)
    assert chain.success_by_sequence(2)[[0, 1, 4, 5]] == pytest.approx([0, 0.8, 0.8, 0.96])


def test_on_frozen_lake_the_baselines_are_in_order():
    config = ragen.load_config("tiny-frozen-lake", ["es_manager.val.env_groups=64", "agent_proxy.max_turn=4"])
    found = baselines(config, tuning_tasks=64)
    assert len(found["sequence"]) == 4
    assert max(found["random"], found["fixed"]) <= found["fixed_with_hindsight"] < found["best_possible"] < 1
