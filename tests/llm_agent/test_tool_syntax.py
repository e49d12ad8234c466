"""Against the chat templates of real models, which TRL carries."""

import importlib.resources
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ragen.llm_agent.context.chat import Chat
from ragen.llm_agent.tools.syntax import ToolSyntax
from ragen.llm_agent.tools.toolbox import Toolbox
from ragen.model.tokenizer import byte_tokenizer
from tests.llm_agent.scripted import counter_config, play

CONFIG = "agent_proxy.tools=[calculator]", "actor_rollout_ref.rollout.max_model_len=9000"
JSON_CALL = '{"name": "calculator", "arguments": {"expression": "6*7"}}'
XML_CALL = "<function=calculator>\n<parameter=expression>\n6*7\n</parameter>\n</function>"
FAMILIES = {
    "qwen2_5": ("<|im_end|>", f"<tool_call>\n{JSON_CALL}\n</tool_call>"),
    "qwen3": ("<|im_end|>", f"<think>\nHm.\n</think>\n\n<tool_call>\n{JSON_CALL}\n</tool_call>"),
    "llama3_1": ("<|eot_id|>", JSON_CALL.replace("arguments", "parameters")),
    "qwen3_5_nothink": ("<|im_end|>", f"<tool_call>\n{XML_CALL}\n</tool_call>"),
}


def tokenizer_of(family, end):
    tokenizer = byte_tokenizer()
    tokenizer.add_special_tokens({"eos_token": end, "bos_token": "<|bos|>"})
    tokenizer.chat_template = (importlib.resources.files("trl") / "chat_templates" / f"{family}.jinja").read_text()
    if family.startswith("qwen3_5"):
        from trl.chat_template_utils import add_response_schema

        add_response_schema(tokenizer)
    return tokenizer


def second_prompt(tokenizer, reply):
    def script(state):
        return "<answer>go</answer>" if state.episode.turns else reply

    [group], requests = play(script, counter_config(*CONFIG), tokenizer)
    assert [call.result for call in group.episodes[0].turns[0].tool_calls] == ["42"]
    assert group.episodes[0].outcome == "success"
    return tokenizer.decode(requests[1].context)


@pytest.mark.large
@pytest.mark.parametrize("family", FAMILIES)
def test_the_prompt_is_what_the_models_own_template_writes_for_a_call(family):
    end, reply = FAMILIES[family]
    tokenizer = tokenizer_of(family, end)
    made = {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": json.loads(JSON_CALL)}]}
    made |= {"reasoning_content": "Hm."} if "Hm." in reply else {}
    chat = [{"role": "user", "content": "state 0"}, made, {"role": "tool", "content": "42"}]
    tools = Toolbox(counter_config(*CONFIG), "Test").schemas
    assert second_prompt(tokenizer, reply) == tokenizer.apply_chat_template(
        chat, tools=tools, tokenize=False, add_generation_prompt=True, enable_thinking=False
    )


@pytest.mark.large
@pytest.mark.parametrize(("family", "end"), [("smollm2", "<|im_end|>"), ("gemma", "<end_of_turn>")])
def test_a_template_that_knows_no_tools_gets_them_in_its_prompt(family, end):
    prompt = second_prompt(tokenizer_of(family, end), f"<tool_call>{JSON_CALL}</tool_call>")
    assert "you may use these tools" in prompt and "<tool_response>\n42\n</tool_response>" in prompt


SYNTAX = ToolSyntax(Chat(byte_tokenizer()), Toolbox(counter_config(*CONFIG), "Test").schemas, "{tools}")
TOOLBOX = Toolbox(counter_config(*CONFIG), "Test")
PIECES = ["<tool_call>", "</tool_call>", JSON_CALL, '{"name": ', '"calculator"', '"\\ud800"', ', "arguments": ', "}"]


@given(st.lists(st.sampled_from([*PIECES, "[" * 3000, "[", "]", "9" * 5000, "NaN", '{"expression": '])))
def test_any_reply_gives_calls_that_end_in_text(parts):
    calls = SYNTAX.calls("".join(parts))
    TOOLBOX.run(calls)
    assert all(isinstance(call.result, str) for call in calls)
    assert bool(calls) == ("<tool_call>" in parts)
