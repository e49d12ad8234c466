import pytest

from ragen import load_config
from ragen.errors import ConfigError
from ragen.llm_agent.es_manager import REPLICATE_STRIDE, EnvStateManager
from tests.llm_agent.scripted import counter_config
from tests.support import made_up_turn, small_config


def seeds(manager, seed=None):
    return [state.episode.seed for state in manager.reset(seed)]


def keys(manager, batches):
    return {state.env.task_key() for _ in range(batches) for state in manager.reset()}


def test_training_moves_on_and_validation_repeats():
    config = counter_config("es_manager.val.env_groups=2", "trainer.validation_steps=2", groups=2, size=2)
    train, val = EnvStateManager(config, "train"), EnvStateManager(config, "val")
    assert [seeds(train), seeds(train)] == [[10000, 10000, 10001, 10001], [10002, 10002, 10003, 10003]]
    assert seeds(val) == seeds(val) == [123, 124, 125, 126]


def test_an_explicit_seed_sets_the_next_one():
    manager = EnvStateManager(counter_config())
    assert [seeds(manager, 7), seeds(manager)] == [[7], [8]]


def test_replicates_never_share_a_task_seed():
    first, second = (EnvStateManager(counter_config(f"trainer.seed={n}", groups=4)) for n in (0, 1))
    first.tasks_drawn = REPLICATE_STRIDE - 2
    assert len({*seeds(first), *seeds(second)}) == 8


@pytest.mark.parametrize(("counts", "expected"), [("null", "BBBFF"), ("[1,4]", "BFFFF"), ("[0,5]", "FFFFF")])
def test_tags_are_mixed_by_group(counts, expected):
    mix = f"es_manager.train.env_configs={{tags: [Bandit, FrozenLake], n_groups: {counts}}}"
    states = EnvStateManager(small_config("es_manager.train={env_groups: 5, group_size: 2}", mix)).reset()
    assert "".join(state.episode.tag[0] for state in states[::2]) == expected
    assert [state.episode.group for state in states] == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]


def test_a_bandit_group_shares_its_prompt_but_not_its_luck():
    manager = EnvStateManager(load_config("_1_bandit", ["es_manager.train.env_groups=1"]))
    states = manager.reset()
    assert len({state.views[0] for state in states}) == 1
    for state in states:
        turn = made_up_turn()
        turn.actions = state.env.solve()
        manager.step(state, turn)
    assert {episode.reward for episode in manager.get_rollout_states()} == {0, 1}


@pytest.mark.parametrize("tag", ["FrozenLake", "SimpleSokoban", "Countdown"])
def test_shipped_environments_hold_validation_out_by_content(tag):
    split = f"{{env_groups: 128, group_size: 1, env_configs: {{tags: [{tag}]}}}}"
    config = small_config(f"es_manager.train={split}", f"es_manager.val={split}")
    assert not keys(EnvStateManager(config, "train"), 8) & keys(EnvStateManager(config, "val"), 1)


@pytest.mark.parametrize("env", ["Keyed", "IgnoresMode"])
def test_a_task_key_is_enough_to_hold_a_users_tasks_out(env):
    config = counter_config(env=env, groups=50, size=2)
    train, val = EnvStateManager(config, "train"), EnvStateManager(config, "val")
    held_out = keys(val, 1)
    train.avoid = set(val.task_keys.values())
    assert len(held_out) > 2 and not held_out & keys(train, 4)
    assert all(a.env.task == b.env.task for a, b in zip(train.states[::2], train.states[1::2], strict=True))


def test_a_bad_env_config_names_its_tag():
    with pytest.raises(ConfigError, match=r"custom_envs.FrozenLake: env_config.sise.*'size'"):
        EnvStateManager(small_config("custom_envs.FrozenLake.env_config.sise=5"))
