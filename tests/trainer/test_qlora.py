"""A run on an NF4 base, and all that is done with its checkpoints afterwards."""

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

import ragen
from ragen.errors import ConfigError
from ragen.model.nf4 import round_weights
from tests.support import read_lines, results_of

QLORA = "lora={rank: 4, base_dtype: nf4}", "algorithm.adv_estimator=gae", "algorithm.kl_ctrl.kl_coef=0.1"
SHARP = "actor_rollout_ref.model.override_config.initializer_range=0.2"  # so that rounding the base changes replies


def replies(file):
    return [[turn["reply"] for turn in episode["turns"]] for episode in read_lines(file)]


def test_the_sampler_the_evaluation_and_the_export_all_agree_with_what_was_trained(train, tmp_path):
    result, lines = train(*QLORA, SHARP)
    assert all(line["rollout/logprob_gap_max"] < 1e-4 and line["actor/grad_norm"] > 0 for line in lines[1:])

    ragen.evaluate(result.run_dir, [f"output.dir={tmp_path / 'again'}"])
    [played] = tmp_path.glob("again/**/*.jsonl")
    assert replies(played) == replies(result.run_dir / "episodes/val_step_2.jsonl")

    ragen.export(result.run_dir, tmp_path / "whole")
    base = AutoModelForCausalLM.from_pretrained(result.checkpoint / "base")
    tokens = torch.arange(20)[None]
    unrounded = base(tokens).logits
    round_weights(base)
    assert (base(tokens).logits - unrounded).abs().max() > 0.1
    exported = AutoModelForCausalLM.from_pretrained(tmp_path / "whole")(tokens).logits
    torch.testing.assert_close(
        exported, PeftModel.from_pretrained(base, result.checkpoint)(tokens).logits, atol=1e-4, rtol=0
    )


@pytest.mark.large
def test_a_resumed_run_equals_an_unbroken_one(train):
    steps = "trainer.total_training_steps={}".format
    settings = *QLORA, "trainer.test_freq=1"
    unbroken, _ = train(*settings, steps(3), "trainer.experiment_name=unbroken")
    for last in (2, 3):
        resumed, _ = train(*settings, steps(last), "trainer.experiment_name=resumed")
    assert results_of(resumed.run_dir) == results_of(unbroken.run_dir)


def test_a_league_plays_past_adapters_on_the_same_base(train):
    _, lines = train("lora={rank: 4, base_dtype: nf4}", "agent_proxy.max_turn=5", name="tic-tac-toe-league")
    assert all(line["rollout/logprob_gap_max"] < 1e-4 for line in lines[1:])


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        (["lora.base_dtype=nf4"], "needs an adapter. Set lora.rank"),
        (["lora.base_dtype=int8"], "lora.base_dtype"),
        (
            [QLORA[0], "actor_rollout_ref.rollout={name: vllm_server, server_urls: ['http://127.0.0.1:1']}"],
            "not the NF4",
        ),
    ],
)
def test_what_cannot_work_is_refused(train, overrides, said):
    with pytest.raises(ConfigError, match=said):
        train(*overrides)
