"""The CPU presets of Diplomacy, on a small model with random weights. Its bytes make the prompts longer."""

import pytest

import ragen
from tests.support import read_lines

pytest.importorskip("diplomacy")
pytestmark = pytest.mark.large

SMALL = [
    "model_path=random:qwen2",
    "actor_rollout_ref.model.override_config={num_hidden_layers: 1, hidden_size: 32, intermediate_size: 64}",
    "actor_rollout_ref.model.override_config={num_attention_heads: 1, num_key_value_heads: 1}",
    "actor_rollout_ref.rollout={max_model_len: 4000, response_length: 400}",
    "trainer={launcher: inline, test_freq: -1}",
    "league.matches.every=0",
]


def train(preset, folder, *overrides):
    run = ragen.train(preset, [*SMALL, f"trainer.local_log_dir={folder}", *overrides]).run_dir
    return run, read_lines(run / "metrics.jsonl")


def test_an_adapter_trains_against_bots_and_its_earlier_selves_with_legal_orders_alone(tmp_path):
    run, lines = train("diplomacy-cpu", tmp_path, "trainer.total_training_steps=3")
    episodes = [episode for step in (2, 3) for episode in read_lines(run / f"episodes/train_step_{step}.jsonl")]
    assert {"learner", "step_1", "bot:dumbbot"} <= {episode["policy"] for episode in episodes}
    for kind in ("illegal", "duplicate", "missing"):
        assert {episode["metrics"][f"total_{kind}_orders"] for episode in episodes} == {0}
    assert all(line["rollout/logprob_gap_max"] < 1e-3 and line["actor/grad_norm"] > 0 for line in lines)
    assert ragen.env.make("Diplomacy", scenario="saved", data_path=str(run / "games")).board.phase == "S1902M"


def test_press_trains_on_messages_notes_and_the_composite_reward(tmp_path):
    run, [line] = train(
        "diplomacy-press-cpu", tmp_path, "trainer.total_training_steps=1", "es_manager.train.env_groups=1"
    )
    own = [episode for episode in read_lines(run / "episodes/train_step_1.jsonl") if episode["policy"] == "learner"]
    assert own and line["rollout/logprob_gap_max"] < 1e-3 and line["actor/grad_norm"] > 0
    for episode in own:
        metrics = episode["metrics"]
        assert metrics["total_messages_sent"] >= 2 and metrics["notes"] > 0 and "vr_cli/improvement" in metrics
        parts = [metrics[f"reward/{part}"] for part in ("vr_cli", "outcome", "negotiation")]
        assert episode["reward"] == pytest.approx(0.3 * parts[0] + 0.5 * parts[1] + 0.2 * parts[2])
