"""What a run saves is the model that it trained, for RAGEN's evaluation and for Hugging Face's own loaders."""

import functools

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM, AutoTokenizer

import ragen
from ragen.errors import ConfigError
from ragen.tracking.episodes import read_episodes
from tests.shortcuts import run_forked
from tests.support import SMOLLM, plain_logprobs

assert_close = functools.partial(torch.testing.assert_close, atol=1e-3, rtol=0)

# Free sampling at a high learning rate: each token's log-prob is over the whole vocabulary, and has moved.
COMMON = [
    "agent_proxy={constrain_actions: false, max_turn: 1}",
    "actor_rollout_ref.rollout={response_length: 6, val_kwargs: {temperature: 1}}",
    "actor_rollout_ref.actor.entropy_coeff=0.1",
    "es_manager={train: {env_groups: 1}, val: {env_groups: 2}}",
    "trainer={total_training_steps: 1, val_before_train: false}",
]
SLOWLY = "actor_rollout_ref.actor.optim.lr=1e-4"
TWO_LAYERS = "actor_rollout_ref.model.override_config.num_hidden_layers=2"
MODELS = [
    pytest.param("tiny", [], 0, id="tiny"),
    pytest.param("tiny", [], 8, id="tiny-lora"),
    pytest.param("quickstart", [SLOWLY, TWO_LAYERS], 0, id="SmolLM2", marks=pytest.mark.large),
    pytest.param("quickstart", [SLOWLY], 8, id="SmolLM2-lora", marks=pytest.mark.large),
]


def logprobs_in(file):
    turns = [turn for episode in read_episodes(file) for turn in episode.turns]
    return turns, torch.tensor([value for turn in turns for value in turn.reply.logprobs])


@torch.no_grad()
def scored_by(model, turns):
    return torch.cat([plain_logprobs(model, turn.context.ids(), turn.reply)[0] for turn in turns])


@pytest.mark.parametrize(("preset", "overrides", "rank"), MODELS)
def test_a_checkpoint_evaluates_with_the_trainers_own_logprobs(train, tmp_path, preset, overrides, rank):
    result, _ = train(*COMMON, *overrides, f"lora.rank={rank}", name=preset)
    turns, in_training = logprobs_in(result.run_dir / "episodes" / "val_step_1.jsonl")

    loader = AutoPeftModelForCausalLM if rank else AutoModelForCausalLM
    model = loader.from_pretrained(result.checkpoint, dtype=torch.float32)
    assert_close(scored_by(model, turns), in_training)

    # Merging an adapter changes the rounding, so evaluation may draw another token here and there.
    ragen.evaluate(str(result.checkpoint), [f"output={{dir: '{tmp_path}', append_timestamp: false}}"])
    evaluated, in_evaluation = logprobs_in(tmp_path / "val_rollouts.jsonl")
    assert_close(scored_by(model, evaluated), in_evaluation)
    if rank:
        with model.disable_adapter():
            assert (scored_by(model, turns) - in_training).abs().max() > 0.01
        assert (model.peft_config["default"].base_model_name_or_path == SMOLLM) == (preset == "quickstart")

    ragen.export(result.run_dir, tmp_path / "whole")
    assert not (tmp_path / "whole" / "adapter_config.json").exists()
    assert_close(scored_by(AutoModelForCausalLM.from_pretrained(tmp_path / "whole"), turns), in_training)
    assert AutoTokenizer.from_pretrained(tmp_path / "whole").chat_template


@pytest.mark.large
def test_the_export_command_never_overwrites(train, tmp_path):
    result, _ = train("lora.rank=4", "algorithm.adv_estimator=gae")
    command = "ragen.cli", "export", result.checkpoint, tmp_path / "whole"
    first, second = run_forked(*command), run_forked(*command)
    assert (first.returncode, first.stderr) == (0, "") and (tmp_path / "whole" / "model.safetensors").exists()
    assert second.returncode == 1 and "exists already" in second.stderr


def test_an_adapter_is_a_starting_point_for_another_run(train):
    first, _ = train("lora.rank=4", "es_manager.val.env_groups=32")
    _, lines = train("lora.rank=2", "es_manager.val.env_groups=32", f"model_path={first.checkpoint}")
    assert lines[0]["val-env/episode_score"] == first.metrics["val-env/episode_score"]


def test_lora_on_layers_that_do_not_exist_lists_those_that_do(train):
    with pytest.raises(ConfigError, match=r"lora.target_modules.*k_proj"):
        train("lora={rank: 4, target_modules: [query]}")


def test_another_model_can_be_evaluated_on_a_runs_tasks(train, tmp_path):
    (ours, _), (theirs, _) = train(), train("actor_rollout_ref.actor.optim.lr=0.1")
    metrics = ragen.evaluate(str(ours.run_dir), [f"model_path={theirs.checkpoint}", f"output.dir={tmp_path}"])
    key = "val-env/response_length"
    assert metrics[key] == theirs.metrics[key] != ours.metrics[key]
