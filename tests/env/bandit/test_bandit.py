from collections import Counter

import pytest

from ragen.env import make
from ragen.env.bandit import BanditEnvConfig
from ragen.errors import ConfigError


def bandit_showing(*arms, **config):
    env = make("Bandit", **config)
    next(seed for seed in range(1000) if env.reset(seed) and tuple(env.legal_actions()) == arms)
    return env


def payouts(arm, **config):
    """What `arm` pays in 1,000 episodes of a group that is shown Teacher and Trader."""
    env = make("Bandit", **config)
    seed = next(seed for seed in range(1000) if "Teacher" in env.reset(seed))
    rewards = Counter()
    for episode in range(1000):
        env.reset(seed)
        env.seed_episode(episode)
        _, reward, done, info = env.step(arm)
        assert done and info["success"] == (arm == "Trader")
        rewards[reward] += 1
    return rewards


def test_the_observation_is_the_whole_task():
    env = bandit_showing("Trader", "Teacher")
    assert env.render() == "Pull one arm: Trader or Teacher. Their names hint at how they pay."
    assert env.action_names() == {1: "Trader", 2: "Teacher"}
    assert env.legend() == ""


def test_the_safe_arm_always_pays_a_little():
    assert payouts("Teacher") == {0.1: 1000}
    assert payouts("Teacher", lo_arm_score=0.15) == {0.15: 1000}


def test_the_risky_arm_pays_one_time_in_four_and_always_counts_as_success():
    assert payouts("Trader") == pytest.approx({1.0: 250, 0.0: 750}, abs=45)
    custom = payouts("Trader", hi_arm_hiscore=5, hi_arm_loscore=-1, hi_arm_hiscore_prob=0.9)
    assert custom == pytest.approx({5.0: 900, -1.0: 100}, abs=30)


def test_the_episode_seed_and_the_mode_leave_the_prompt_alone():
    env = make("Bandit")
    for seed in range(20):
        prompt = env.reset(seed)
        env.seed_episode(seed + 1)
        assert env.render() == prompt == env.reset(seed, "train") == env.reset(seed, "val")


def test_the_risky_arm_comes_first_half_the_time():
    env = make("Bandit")
    assert sum(bool(env.reset(seed)) and env.step(1)[3]["success"] for seed in range(1000)) == pytest.approx(
        500, abs=50
    )


def test_the_test_tag_shares_no_name_with_training():
    train, test = (
        {name for seed in range(300) if env.reset(seed) for name in env.legal_actions()}
        for env in (make("Bandit"), make("BanditTest"))
    )
    assert (len(train), len(test)) == (24, 16) and train.isdisjoint(test)


def test_ids_start_where_the_config_says():
    env = bandit_showing("Nurse", "StartupFounder", action_space_start=0)
    assert not env.step(2)[3]["action_is_valid"]
    assert env.step(0)[:3] == ("You pulled Nurse.", 0.1, True)


def test_there_is_only_one_pull():
    env = bandit_showing("Teacher", "Trader", hi_arm_hiscore_prob=1)
    assert env.solve() == ["Trader"]
    env.step("teacher")
    _, reward, done, info = env.step("Trader")
    assert (reward, done, info["success"], info["action_is_effective"]) == (0.0, True, False, False)
    assert env.solve() is None


@pytest.mark.parametrize(
    ("key", "value"),
    [("split", "val"), ("hi_arm_hiscore_prob", 25), ("lo_arm_score", float("nan")), ("action_space_start", -1)],
)
def test_a_setting_out_of_range_is_refused(key, value):
    with pytest.raises(ConfigError, match=rf"env_config\.{key} is .*, but it must be"):
        BanditEnvConfig(**{key: value})
