import pytest


def on(env_type):
    tags = [f"es_manager.{split}.env_configs.tags=[Mine]" for split in ("train", "val")]
    return f"custom_envs.Mine.env_type={env_type}", *tags


@pytest.mark.parametrize(("env", "times"), [("NeverSays", 1), ("Walk", 0)])
def test_an_environment_that_never_tells_of_success_is_warned_of_once(train, capsys, env, times):
    train(*on(f"tests.check_env.walks:{env}"))
    assert capsys.readouterr().err.count("has had 'success' in its info") == times
