import subprocess
import sys
from pathlib import Path

import pytest

from ragen.env import REGISTERED_ENV_CONFIGS, REGISTERED_ENVS, make
from ragen.env.bandit import BanditEnv, BanditEnvConfig
from ragen.env.registry import env_factory
from ragen.errors import ConfigError


def test_settings_are_laid_over_the_tags_own_and_converted():
    config = make("CoordFrozenLake", size="5").config
    assert (config.size, config.observation_format) == (5, "grid_coord")
    assert make("CoordFrozenLake").config.size == 4


def test_instances_do_not_share_a_config():
    build = env_factory("frozen_lake", {"action_lookup": {1: "W", 2: "S", 3: "E", 4: "N"}})
    build().config.action_lookup[1] = "changed"
    assert build().legal_actions() == ["W", "S", "E", "N"]


@pytest.mark.parametrize(
    ("env_type", "env_config", "message"),
    [
        ("frozenlake", {}, "Did you mean 'frozen_lake'"),
        ("frozen_lake", {"sise": 5}, r"env_config\.sise .* Did you mean 'size'"),
        ("frozen_lake", {"size": "big"}, r"env_config\.size is 'big'"),
        ("frozen_lake", {"p": 90}, r"env_config\.p is 90"),
    ],
)
def test_a_mistake_is_caught_before_any_instance_is_built(env_type, env_config, message):
    with pytest.raises(ConfigError, match=message):
        env_factory(env_type, env_config)


def test_an_unknown_tag_offers_the_nearest():
    with pytest.raises(ConfigError, match="Did you mean 'Countdown'"):
        make("countdwn")


def test_the_registries_hold_classes():
    assert REGISTERED_ENVS["bandit"] is BanditEnv
    assert REGISTERED_ENV_CONFIGS["bandit"] is BanditEnvConfig
    assert set(REGISTERED_ENVS) == set(REGISTERED_ENV_CONFIGS) >= {"bandit", "countdown", "frozen_lake", "sokoban"}


def test_users_can_register_their_own(monkeypatch):
    class Mine(BanditEnv):
        pass

    monkeypatch.setitem(REGISTERED_ENVS, "mine", Mine)
    monkeypatch.setitem(REGISTERED_ENV_CONFIGS, "mine", BanditEnvConfig)
    env = env_factory("mine", {"split": "test"})()
    assert type(env) is Mine and env.config == BanditEnvConfig(split="test")


def test_a_package_exports_only_what_it_names():
    with pytest.raises(ImportError, match="NoSuchEnv"):
        from ragen.env.bandit import NoSuchEnv  # noqa: F401


def test_heavy_libraries_load_only_with_the_environment_that_needs_them():
    script = (
        "import sys, ragen.env as env\n"
        "assert 'frozen_lake' in env.REGISTERED_ENVS\n"
        "env.make('Bandit'), env.make('Countdown')\n"
        "assert not {'gymnasium', 'pyarrow', 'torch'} & set(sys.modules)\n"
    )
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], check=True)
