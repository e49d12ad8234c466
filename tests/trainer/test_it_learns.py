"""Whole runs, on held-out tasks. On one machine they are deterministic."""

import pytest

import ragen
from tests.support import read_lines

pytestmark = pytest.mark.large


def validation(folder, preset, tag, *overrides):
    run = ragen.train(preset, [f"trainer.local_log_dir={folder}", *overrides]).run_dir
    first, *_, last = read_lines(run / "metrics.jsonl")
    return first[f"val-env/{tag}/success"], last[f"val-env/{tag}/success"]


def test_grpo_teaches_the_tiny_model_frozen_lake(tmp_path):
    before, after = validation(tmp_path, "tiny", "FrozenLake")
    assert before < 0.35 and after >= 0.75


def test_ppo_with_a_critic_teaches_it_too(tmp_path):
    before, after = validation(tmp_path, "tiny", "FrozenLake", "algorithm.adv_estimator=gae", "trainer.launcher=inline")
    assert before < 0.35 and after >= 0.6


def test_quickstart_teaches_a_real_model_the_bandit(tmp_path):
    before, after = validation(tmp_path, "quickstart", "Bandit")
    assert before < 0.7 and after >= 0.9


def test_the_tiny_model_learns_from_turns_that_are_up_to_two_versions_old(tmp_path):
    """Timing makes each run differ, and so the step at which FrozenLake takes off. This task is learnt in any run."""
    tags = "env_configs: {tags: [Sides]}"
    settings = [
        "custom_envs.Sides={env_type: 'benchmarks.async_speed:Waiting', env_config: {mean_wait_s: 1e-6}}",
        f"es_manager={{train: {{env_groups: 8, {tags}}}, val: {{env_groups: 64, {tags}}}}}",
        "ppo_mini_batch_size=32",
        "trainer={max_lag: 2, launcher: inline, total_training_steps: 25, test_freq: 5}",
        f"trainer.local_log_dir={tmp_path}",
    ]
    run = ragen.train("tiny", settings).run_dir
    first, *steps = read_lines(run / "metrics.jsonl")
    assert first["val-env/Sides/success"] < 0.3 and max(line.get("val-env/Sides/success", 0) for line in steps) >= 0.9
    lags = {
        line["step"] - 1 - turn["policy_version"]
        for line in steps
        for episode in read_lines(run / "episodes" / f"train_step_{line['step']}.jsonl")
        for turn in episode["turns"]
    }
    assert {0, 1} <= lags <= {0, 1, 2}
    assert max(line["rollout/logprob_gap_max"] for line in steps) < 1e-3


def test_a_league_teaches_the_tiny_model_tic_tac_toe_from_either_seat(tmp_path):
    settings = [f"trainer.local_log_dir={tmp_path}", "trainer={launcher: inline, test_freq: 200}"]
    run = ragen.train("tic-tac-toe-league", settings).run_dir
    first, *_, last = read_lines(run / "metrics.jsonl")
    for seat in "XO":
        loss = f"val-env/TicTacToeDuel/seat/{seat}/loss"
        assert first[loss] > 0.2 and last[loss] < 0.1
    members = ragen.league_table(run).members
    for rating in ("rating", "elo"):
        early, late = ([getattr(members[f"step_{n}"], rating) for n in steps] for steps in ((1, 30, 60), (150, 200)))
        assert max(early) < min(late)
