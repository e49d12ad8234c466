"""A rollout's prompts, under every template that TRL carries, against what the template itself writes."""

import functools
import itertools
import re
from datetime import date, datetime
from unittest import mock

import jinja2
import pytest

from ragen.llm_agent.context.chat import Chat, Message
from tests.llm_agent.scripted import counter_config, play
from tests.llm_agent.templates import TEMPLATES, tokenizer_of

pytestmark = pytest.mark.large
DAY = date(2024, 2, 29)
THOUGHT, ANSWER = "Hm, go on.", "<answer>go</answer>"
HAVE_CHANNELS = ("gptoss", "muse", "inkling")
NEEDS_PARTS = ("idefics", "llava", "smolvlm_training")


@pytest.fixture(autouse=True)
def short_probe(monkeypatch):
    monkeypatch.setattr("ragen.llm_agent.context.chat._PROBED_EXCHANGES", 3)


@functools.cache
def config_of(*overrides):
    dated = f"actor_rollout_ref.model.template_date={DAY}"
    return counter_config(dated, "actor_rollout_ref.rollout.max_model_len=30000", *overrides)


def prompts(name, reply, *overrides):
    tokenizer = tokenizer_of(name)
    [group], requests = play(reply, config_of(*overrides), tokenizer)
    assert len(requests) == 3
    return [tokenizer.decode(request.context) for request in requests], group.episodes[0]


def could_write(name, thinks, thought, turns):
    """The template's texts for that many turns: opened for a reply, and with it, however it takes the thinking."""
    tokenizer = tokenizer_of(name)
    fields = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), thought)
    forms = [{"content": f"<think>{thought}</think>{ANSWER}"}, {"content": ANSWER, **fields}]
    forms += [{"content": f"{thought}</think>{ANSWER}"}] * name.startswith(("deepseekv3_v5_t", "deepseekv3_v6_t"))
    for earlier, last in itertools.product(*([forms if thinks else [{"content": ANSWER}]] * 2)):
        chat = [{"role": "user", "content": "state 0"}]
        for turn in range(1, turns):
            chat += [
                {"role": "assistant", **earlier},
                {"role": "user", "content": f"Reward: {2.0 - turn}\nstate {turn}"},
            ]
        for messages, opened in ((chat, True), ([*chat, {"role": "assistant", **last}], False)):
            if name.startswith(NEEDS_PARTS) or name == "smolvlm":
                messages = [m | {"content": [{"type": "text", "text": m["content"]}]} for m in messages]
            switches = {"enable_thinking": thinks} | ({"thinking": thinks} if name.startswith("deepseekv3") else {})
            try:
                text = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=opened, **switches)
            except jinja2.TemplateError:
                continue
            yield text, opened


def after_the_task(prompt):
    """Some system prompts speak of the tags."""
    return prompt.partition("state 0")[2]


def test_there_are_templates_to_test():
    assert {"gptoss", "qwen3_8", "deepseek_r1_distill", "qwen3_thinking_2507", "olmo3_think"} <= TEMPLATES.keys()


@pytest.mark.parametrize("thinks", [True, False], ids=["thinking", "not_thinking"])
@pytest.mark.parametrize("name", TEMPLATES)
def test_each_prompt_is_one_that_the_template_could_have_written(name, thinks):
    reply = f"{THOUGHT}</think>{ANSWER}" if thinks else ANSWER.removeprefix("<answer>")
    shown, episode = prompts(name, reply, f"agent_proxy.enable_think={thinks}")
    assert episode.outcome == "success"
    prefill = "<think>" if thinks else "<answer>"
    for turns, prompt in enumerate(shown, 1):
        with mock.patch("transformers.utils.chat_template_utils.datetime", now=lambda: datetime(2024, 2, 29)):
            written = list(could_write(name, thinks, THOUGHT, turns))
        # Where a template has no text for the reply that it opens, the prefill follows its generation prompt.
        opened = [text + prefill for text, is_opened in written if is_opened and not name.startswith(HAVE_CHANNELS)]
        assert any(text.startswith(prompt) for text, _ in written) or prompt in opened
        assert prompt.rstrip().endswith(prefill)
        *earlier, now = re.split(r"state \d", after_the_task(prompt))
        assert all(turn.count("</think>") <= 1 and turn.count("<think>") <= 1 for turn in earlier)
        assert all(turn.count(ANSWER) == 1 and turn.count("<think>") <= turn.count("</think>") for turn in earlier)
        if thinks:
            assert (now.count("<think>"), now.count("</think>")) == (1, 0)
        else:
            assert now.count("<think>") <= now.count("</think>")


@pytest.mark.parametrize(
    ("name", "overrides", "ending"),
    [
        ("gptoss", ["agent_proxy.enable_think=true"], "<|start|>assistant<|channel|>final<|message|><think>"),
        ("gptoss", ["agent_proxy.tools=[calculator]"], "<|start|>assistant<|channel|>final<|message|>"),
        ("qwen3_thinking_2507", [], "assistant\n<think>\n\n</think>\n\n<answer>"),
        ("qwen3_thinking_2507", ["agent_proxy.parsers=[xml]"], "assistant\n<think>\n\n</think>\n\n"),
        ("qwen3_thinking_2507", ["agent_proxy={parsers: [xml], enable_think: true}"], "assistant\n<think>\n"),
        ("qwen3", ["agent_proxy.parsers=[think,xml]"], "assistant\n<think>"),
        ("olmo3_think", [], "assistant\n<answer>"),
        ("deepseek_r1_distill", [], "Assistant\uff5c><answer>"),
    ],
)
def test_a_reply_opens_where_its_form_needs(name, overrides, ending):
    assert prompts(name, f"</think>{ANSWER}", *overrides)[0][0].endswith(ending)


@pytest.mark.parametrize("name", ["qwen3_8", "glm5_3", "laguna_v3", "nemotron_3_nano"])
def test_a_thought_that_was_cut_off_stays_in_one_think_block(name):
    tokenizer = tokenizer_of(name)
    config = config_of("agent_proxy={enable_think: true, max_turn: 2}")
    _, [_, second] = play("I wonder", config, tokenizer)
    first_turn = after_the_task(tokenizer.decode(second.context)).partition("state 0")[0]
    assert (first_turn.count("<think>"), first_turn.count("</think>")) == (1, 1)


def test_a_template_that_writes_the_think_block_itself_gets_back_the_sampled_ids():
    tokenizer = tokenizer_of("qwen3_8")
    spelt_out = [token for letter in f"Hm.\n</think>\n\n{ANSWER}" for token in tokenizer.encode(letter)]
    _, [first, second, _] = play(spelt_out, config_of("agent_proxy.enable_think=true"), tokenizer)
    assert second.context.tolist()[: len(first.context) + len(spelt_out)] == [*first.context, *spelt_out]


def test_thinking_that_the_template_opened_has_its_tag_in_the_history():
    overrides = "agent_proxy={parsers: [xml], enable_think: true}"
    assert f"assistant\n<think>Hm.</think>{ANSWER}" in prompts("olmo3_think", f"Hm.</think>{ANSWER}", overrides)[0][1]


@pytest.mark.parametrize(("name", "printed"), [("llama3_2", "29 Feb 2024"), ("gptoss", "2024-02-29")])
def test_a_template_prints_the_date_that_it_is_given(name, printed):
    chat = Chat(tokenizer_of(name), today=str(DAY))
    assert printed in chat.decode(chat.prompt((Message("user", "Hi"),), ""))
