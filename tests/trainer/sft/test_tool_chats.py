"""Chats with tool calls, as demonstrations."""

import functools
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ragen.errors import DataError
from ragen.llm_agent.ctx_manager import ContextManager
from ragen.model.tokenizer import byte_tokenizer
from ragen.trainer.sft.chats import chat_turns, read_chats
from tests.llm_agent.templates import TEMPLATES, tokenizer_of
from tests.support import small_config

PARAMETERS = {"type": "object", "properties": {"city": {"type": "string", "description": "Where."}}}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Looks it up.", "parameters": PARAMETERS}}]
config = functools.cache(small_config)


def call(arguments='{"city": "Tromsø"}', name="weather", id="abcdef123"):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def chat(*calls, **fields):
    results = [{"role": "tool", "tool_call_id": made["id"], "content": "Sleet"} for made in calls]
    asking = {"role": "assistant", "content": None, "tool_calls": list(calls), **fields}
    messages = [{"role": "user", "content": "Cold?"}, asking, *results, {"role": "assistant", "content": "Very."}]
    return {"messages": messages, "tools": TOOLS}


def imitated(file, tokenizer, *rows):
    """The context and the reply of each turn of the first row."""
    if rows:
        file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    turns = chat_turns(read_chats(file)[0], ContextManager(config(), tokenizer))
    return [(tokenizer.decode(turn.context.ids()), tokenizer.decode(turn.reply.tokens)) for turn in turns]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "chats.jsonl"


@pytest.mark.large
@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("qwen2_5", '<tool_call>\n{"name": "weather", "arguments": {"city": "Tromsø"}}\n</tool_call><|im_end|>'),
        ("llama3_1", '{"name": "weather", "parameters": {"city": "Tromsø"}}<|eot_id|>'),
        ("gptoss", ' to=functions.weather<|channel|>commentary json<|message|>{"city": "Tromsø"}<|call|>'),
        (
            "qwen3_8",
            "<tool_call>\n<function=weather>\n<parameter=city>\nTromsø\n</parameter>\n</function>\n</tool_call><|im_end|>",
        ),
    ],
)
def test_a_call_with_no_content_is_imitated_as_the_template_writes_it(file, name, reply):
    tokenizer = tokenizer_of(name)
    first, second = imitated(file, tokenizer, chat(call()))
    messages = chat(call({"city": "Tromsø"}), content="")["messages"]
    whole = tokenizer.apply_chat_template(messages, tools=TOOLS, tokenize=False, enable_thinking=False)
    assert first[1] == reply and whole.startswith("".join(first)) and whole.rstrip() == "".join(second)


@pytest.mark.large
@pytest.mark.parametrize("name", TEMPLATES)
def test_no_template_loses_the_tools_a_call_or_its_result(file, name):
    tokenizer = tokenizer_of(name)
    (asked, called), (answered, answer) = imitated(file, tokenizer, chat(call(), reasoning_content="Let me look."))
    assert "Looks it up." in asked and "Cold?" in asked and "Tromsø" not in asked
    assert "weather" in called and "Tromsø" in called and "Cold?" not in called and "None" not in called
    assert (asked + called).partition("Cold?")[2].count("</think>") <= 1
    assert called.endswith(tuple(token.content for token in tokenizer.added_tokens_decoder.values() if token.special))
    assert "Tromsø" in answered and "Sleet" in answered and answer.startswith("Very.")


def test_a_template_that_knows_no_tools_gets_them_as_a_rollout_writes_them(file):
    (asked, called), (answered, _) = imitated(file, byte_tokenizer(), chat(call()))
    assert asked.startswith("<|system|>") and json.dumps(TOOLS[0]["function"]) in asked
    assert called == '<tool_call>{"name": "weather", "arguments": {"city": "Tromsø"}}</tool_call><|end|>'
    assert answered.endswith(f"{called}<|user|><tool_response>\nSleet\n</tool_response><|assistant|>")


def test_parquet_adds_no_arguments_from_other_rows(file):
    rows = [chat(call({"city": "Tromsø"})), chat(call({"day": "Monday"}, "calendar"))]
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    pq.write_table(pa.table(columns), parquet := file.with_suffix(".parquet"))
    assert imitated(parquet, byte_tokenizer()) == imitated(file, byte_tokenizer(), *rows)


def test_reasoning_and_parts_of_text_are_kept(file):
    reply = {"role": "assistant", "content": [{"type": "text", "text": "Yes."}], "reasoning_content": "Hm."}
    [(_, written)] = imitated(file, byte_tokenizer(), {"messages": [{"role": "user", "content": "Cold?"}, reply]})
    assert written == "<think>Hm.</think>Yes.<|end|>"


@pytest.mark.parametrize(
    ("made", "message"), [(call("{city"), "arguments of weather should be JSON"), (call(name=None), "write each of")]
)
def test_a_call_that_cannot_be_read_is_refused_with_its_place(file, made, message):
    with pytest.raises(DataError, match=f"line 1, message 2: .*{message}"):
        imitated(file, byte_tokenizer(), chat(made))


@pytest.mark.large
def test_a_second_call_that_the_template_would_drop_is_refused(file):
    with pytest.raises(DataError, match=r"line 1: .* only one tool call in a message"):
        imitated(file, tokenizer_of("gptoss"), chat(call(), call(id="abcdef124")))
