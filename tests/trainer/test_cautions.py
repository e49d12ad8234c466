import pytest

from tests.support import ROOT

GUESS = "examples/guess_number.py:GuessNumberEnv"


def on(env_type):
    tags = [f"es_manager.{split}.env_configs.tags=[Mine]" for split in ("train", "val")]
    return f"custom_envs.Mine.env_type={env_type}", *tags


@pytest.mark.parametrize(("env", "times"), [("NeverSays", 1), ("Walk", 0)])
def test_an_environment_that_never_tells_of_success_is_warned_of_once(train, capsys, env, times):
    train(*on(f"tests.check_env.walks:{env}"))
    assert capsys.readouterr().err.count("has had 'success' in its info") == times


@pytest.mark.parametrize(("highest", "times"), [(20, 1), (10_000, 0)])
def test_validation_on_a_few_tasks_over_and_over_is_warned_of_once(train, capsys, highest, times):
    unlisted = f"custom_envs.Mine.env_config.highest={highest}", "agent_proxy.constrain_actions=false"
    train(*on(ROOT / GUESS), *unlisted, "es_manager.val.env_groups=32")
    assert capsys.readouterr().err.count("The 32 validation tasks of Mine are only ") == times
