import copy

import numpy as np
import pytest

from ragen.data_export.records import Transcript, transcripts_of
from ragen.llm_agent.agent_proxy import LLMAgentProxy
from tests.llm_agent.scripted import TOKENIZER, ScriptedEngine, counter_config
from tests.support import made_up_turn

THINKING = "agent_proxy.enable_think=true"
CALL = '<tool_call>{"name": "calculator", "arguments": {"expression": "6*7"}}</tool_call>'


def answer(state):
    return f"idea {len(state.episode.turns)}</think><answer>go</answer>"


def cut(*overrides, script=answer, with_tokens=True, tokenizer=TOKENIZER):
    engine = ScriptedEngine(script, tokenizer)
    proxy = LLMAgentProxy(counter_config(THINKING, *overrides), engine, tokenizer)
    engine.manager = proxy.train_es_manager
    try:
        proxy.rollout()
        [state] = proxy.train_es_manager.states
        return transcripts_of(state, proxy.train_ctx_manager, with_tokens), state.episode, engine.requests
    finally:
        proxy.close()


def trained_runs(transcript):
    """Each run of trained tokens, with all that comes before it."""
    edges = np.flatnonzero(np.diff(np.array(transcript.masks) != -100, prepend=False, append=False)).reshape(-1, 2)
    return [(transcript.tokens[:start], transcript.masks[start:end]) for start, end in edges]


@pytest.mark.parametrize(
    ("setting", "replies"),
    [
        ("max_context_window=-1", [3]),
        ("max_context_window=2", [2, 1]),
        ("without_history=true", [1, 1, 1]),
        ("drop_earlier_thinking=true", [1, 1, 1]),
    ],
)
def test_each_reply_is_trained_once_and_in_the_context_that_the_engine_was_given(setting, replies):
    transcripts, episode, requests = cut(f"agent_proxy.{setting}")
    assert [transcript.replies for transcript in transcripts] == replies
    asked = [
        (request.context.tolist(), turn.reply.tokens) for request, turn in zip(requests, episode.turns, strict=True)
    ]
    assert [run for transcript in transcripts for run in trained_runs(transcript)] == asked
    for transcript in transcripts:
        assert transcript.logprobs == [1.0 if mask == -100 else -1.0 for mask in transcript.masks]
        rendered = TOKENIZER.apply_chat_template(transcript.messages, tokenize=False)
        assert TOKENIZER.decode(transcript.tokens) + "<|end|>" == rendered


def test_a_template_that_drops_thinking_splits_the_tokens_but_not_the_messages():
    forgetful = copy.deepcopy(TOKENIZER)
    forgetful.chat_template = TOKENIZER.chat_template.replace(
        "message.content", "message.content.split('</think>')[-1]"
    )
    assert [transcript.replies for transcript in cut(tokenizer=forgetful)[0]] == [1, 1, 1]
    [chat], _, _ = cut(tokenizer=forgetful, with_tokens=False)
    assert (chat.replies, chat.tokens, chat.messages[1]["content"]) == (
        3,
        [],
        "<think>idea 0</think><answer>go</answer>",
    )


def test_a_tool_call_is_a_reply_and_its_result_is_context():
    def script(state):
        return "hm</think>" + CALL if len(state.episode.turns) == 1 else answer(state)

    [transcript], episode, _ = cut("agent_proxy.tools=[{type: calculator}]", script=script)
    assert [reply for _, reply in trained_runs(transcript)] == [turn.reply.tokens for turn in episode.turns]
    assert transcript.replies == 4 and "<tool_response>\n42\n</tool_response>" in transcript.messages[5]["content"]


def test_messages_hold_an_observation_as_it_was_written():
    [transcript], _, _ = cut("custom_envs.Test.env_config.observation='a <|end|> b'")
    assert transcript.messages[0] == {"role": "user", "content": "a <|end|> b"}


def test_a_forced_token_has_no_loss():
    transcript = Transcript()
    transcript.add_tokens([7, 8], made_up_turn(sampled=1, forced=2))
    assert (transcript.tokens, transcript.masks) == ([7, 8, 1, 1, 1], [-100, -100, 1, -100, -100])
    assert transcript.logprobs == [1.0, 1.0, 0.0, 1.0, 1.0]
