"""Tools and parser chains through the real engine and trainer."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.support import read_lines

CALL = '<tool_call>{"name": "calculator", "arguments": {"expression": "6*7"}}</tool_call>'
SHORT = "ctx_manager.prompts={tools: T, tools_spent: '', turn: Go}"


@pytest.mark.large
def test_a_model_that_calls_a_tool_is_trained_on_its_calls_and_its_answers(train, tmp_path):
    """A few supervised steps teach the call, so that the rollouts that follow are the model's own."""
    opening = [{"role": "system", "content": "T"}, {"role": "user", "content": "Go"}]
    called = [
        {"role": "assistant", "content": CALL},
        {"role": "user", "content": "<tool_response>\n42\n</tool_response>"},
    ]
    answers = ({"role": "assistant", "content": f"<answer>{move}</answer>"} for move in ("Up", "Down", "Left", "Right"))
    (tmp_path / "calls.jsonl").write_text("\n".join(json.dumps({"messages": [*opening, *called, a]}) for a in answers))
    settings = (
        *("agent_proxy={tools: [calculator], constrain_actions: false}", SHORT, "trainer.val_before_train=false"),
        *("actor_rollout_ref.rollout={response_length: 100, temperature: 0.5}", "trainer.test_freq=0"),
    )
    lessons = f"sft.source={tmp_path / 'calls.jsonl'}", "trainer.total_training_steps=150"
    taught, _ = train(*settings, *lessons, "actor_rollout_ref.actor.optim.lr=5e-3")
    result, [line] = train(
        *settings,
        *(f"model_path={taught.checkpoint}", "actor_rollout_ref.model.override_config={}"),
        *("trainer.total_training_steps=1", "algorithm.adv_estimator=gae"),
    )
    assert line["train/FrozenLake/tool_calls"] > 1 and line["train/FrozenLake/num_actions"] > 1
    assert line["rollout/logprob_gap_max"] < 1e-3
    turns = [turn for e in read_lines(result.run_dir / "episodes" / "train_step_1.jsonl") for turn in e["turns"]]
    tokens = load_file(result.run_dir / "episodes" / "train_step_1.safetensors")
    advantages = np.split(tokens["advantages"], tokens["reply_length"].cumsum()[:-1])
    used = [own for turn, own in zip(turns, advantages, strict=True) if turn["reply"] == CALL]
    assert used and all(len(own) == len(CALL) and np.isfinite(own).all() and own.any() for own in used)


@pytest.mark.large
def test_constraints_and_the_solver_write_the_form_of_a_chain(train):
    chain = "agent_proxy={enable_think: true, parsers: [think, {type: xml, tag: move}, boxed]}"
    for source in ("null", "solver"):
        result, lines = train(chain, f"sft.source={source}", "actor_rollout_ref.rollout.response_length=40")
        turns = [turn for e in read_lines(result.run_dir / "episodes" / "train_step_1.jsonl") for turn in e["turns"]]
        assert all(turn["reply"].endswith(f"<move>\\boxed{{{turn['actions'][0]}}}</move>") for turn in turns)
        assert lines[-1]["actor/grad_norm"] > 0
