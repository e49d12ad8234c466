"""A short proof that training improves a policy. `benchmarks/first_presets.py` has the whole runs of the presets."""

import pytest

from tests.support import read_lines

TAGS = "env_configs: {tags: [Sides]}"
SIDES = [
    "custom_envs.Sides={env_type: 'benchmarks.async_speed:Waiting', env_config: {mean_wait_s: 1e-6}}",
    f"es_manager={{train: {{env_groups: 8, group_size: 8, {TAGS}}}, val: {{env_groups: 64, {TAGS}}}}}",
    "agent_proxy.max_turn=4",
    "ppo_mini_batch_size=32",
    "trainer={total_training_steps: 25, test_freq: 5}",
]


def assert_has_learned(first, *steps):
    assert first["val-env/Sides/success"] < 0.3 and max(line.get("val-env/Sides/success", 0) for line in steps) >= 0.9
    assert max(line["rollout/logprob_gap_max"] for line in steps) < 1e-3


@pytest.mark.parametrize("estimator", ["grpo", pytest.param("gae", marks=pytest.mark.large)])
def test_the_tiny_model_learns_which_side_to_pick(train, estimator):
    assert_has_learned(*train(*SIDES, f"algorithm.adv_estimator={estimator}")[1])


@pytest.mark.large
def test_it_also_learns_from_turns_that_are_up_to_two_versions_old(train):
    result, lines = train(*SIDES, "trainer.max_lag=2")
    assert_has_learned(*lines)
    lags = {
        line["step"] - 1 - turn["policy_version"]
        for line in lines[1:]
        for episode in read_lines(result.run_dir / "episodes" / f"train_step_{line['step']}.jsonl")
        for turn in episode["turns"]
    }
    assert {0, 1} <= lags <= {0, 1, 2}
