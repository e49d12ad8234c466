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
