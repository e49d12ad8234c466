import pytest
from hypothesis import given
from hypothesis import strategies as st

from ragen.errors import ConfigError, RagenError
from ragen.llm_agent.context.reply_format import ReplyFormat
from ragen.llm_agent.parsers import Boxed, Reading, Standard, ThinkPrefix, XmlTag
from ragen.settings.checks import check_evaluation
from tests.llm_agent.scripted import TOKENIZER, counter_config, play

THINK = "agent_proxy.enable_think=true"
HERE = "tests.llm_agent.test_parsers"
PAID_CHAIN = (
    "agent_proxy.parsers=[{type: think, reward: 0.125, failure_reward: -2},"
    " {type: xml, tag: move, reward: 0.25, failure_reward: -1}]"
)


def digits(text, at_least=1):
    found = "".join(filter(str.isdigit, text))
    return Reading(found, 0.5, "Thank you.") if len(found) >= at_least else Reading(None, -3, f"Too few in {text}")


def breaks(text):
    return 7 if "number" in text else text.split()[1]


def form(*overrides):
    return ReplyFormat(counter_config(*overrides), "Test")


def episode_of(reply, *overrides):
    [group], requests = play(reply, counter_config(*overrides))
    return group.episodes[0], [TOKENIZER.decode(request.context) for request in requests]


@pytest.mark.parametrize(
    ("text", "think", "actions"),
    [
        ("<think>a\nb</think>\n <answer> Up ||\nDown </answer> more", True, ["Up", "Down"]),
        ("<think></think><answer>|| Up || || Down || Left</answer>", True, ["Up", "Down"]),
        ("<think>x</think><answer><think>Up</think></answer><answer>Down</answer>", True, ["Up"]),
        ("<think>x</think> so <answer>Up</answer>", True, []),
        ("<think>x</think><answer>Up", True, []),
        ("<answer>Up</answer>", True, []),
        ("<answer>Up</answer>", False, ["Up"]),
        ("Up</answer>", False, []),
    ],
)
def test_the_standard_form(text, think, actions):
    assert form(f"agent_proxy.enable_think={think}").parse(text).actions == actions


@pytest.mark.parametrize(
    ("parser", "text", "result"),
    [
        (XmlTag("move"), "so <move>A1</move> <move>B2</move>", "A1"),
        (XmlTag("move"), "</move> <move>A1", None),
        (XmlTag("move", whole=True), " <move>A1</move>\n", "A1"),
        (XmlTag("move", whole=True), "<move>A1</move>!", None),
        (ThinkPrefix(), "\n<think>a</think> rest", " rest"),
        (ThinkPrefix(), "well <think>a</think> rest", None),
        (ThinkPrefix(), "<think>a", None),
        (Boxed(), r"\boxed{1} or \boxed{\frac{1}{2}} then {", r"\frac{1}{2}"),
        (Boxed(), r"\boxed{\{1\}\}}", r"\{1\}\}"),
        (Boxed(), r"\boxed{1} or \boxed{{2}", None),
        (Boxed(), "1}", None),
    ],
)
def test_each_parser(parser, text, result):
    assert parser(text) == result


@given(st.lists(st.sampled_from(["<think>", "</think>", "<answer>", "</answer>", "\\boxed{", "}", "\\", " ", "Up"])))
def test_any_text_gives_text_or_nothing(parts):
    for parser in (Standard(True), Standard(False), ThinkPrefix(), XmlTag(), XmlTag(whole=True), Boxed()):
        assert isinstance(parser("".join(parts)), str | None)


@pytest.mark.parametrize(
    ("text", "actions", "reward", "feedback"),
    [
        ("<think><move>no</move></think> <move>a || b</move>", ["a", "b"], 0.375, ""),
        ("<think><move>no</move></think> a", [], -0.875, "Put your answer between <move> and </move>."),
        ("<think><move>no</move>", [], -2, "Close your reasoning with </think>, and answer after it."),
    ],
)
def test_a_chain_adds_rewards_and_stops_at_the_first_failure(text, actions, reward, feedback):
    assert form(THINK, PAID_CHAIN).parse(text) == (actions, reward, feedback)


def test_a_chain_shapes_the_prompt_the_score_and_the_next_observation():
    def script(state):
        return "x</think>oops" if len(state.views) == 1 else "x</think><move>go</move>"

    turn = "ctx_manager.prompts.turn='{state}\n{warning}\n{format}'"
    episode, prompts = episode_of(script, THINK, PAID_CHAIN, turn)
    assert prompts[0] == "<|user|>state 0\n<think>your reasoning</think><move>your actions</move><|assistant|><think>"
    assert "state 0\nPut your answer between <move> and </move>." in prompts[1]
    assert [turn.actions for turn in episode.turns] == [[], ["go"], ["go"]]
    assert episode.score == pytest.approx((0.125 - 1 - 0.1) + (1 + 0.375) + (0 + 0.375))


def test_a_users_parser_has_settings_rewards_and_feedback():
    own = f"custom_envs.Test.parsers=[boxed, {{type: '{HERE}:digits', at_least: 2, reward: 1, format: 'No. ...'}}]"
    chain = form("agent_proxy.parsers=[xml]", own)
    assert chain.parse(r"\boxed{4 and 2}") == (["42"], 1.5, "Thank you.")
    assert chain.parse(r"\boxed{4} 2") == ([], -3, "Too few in 4")
    assert (chain.example("it"), chain.prefill, chain.stop_strings) == (r"\boxed{No. it}", "", ())


def test_feedback_that_echoes_the_model_stays_text():
    config = counter_config(f"agent_proxy.parsers=['{HERE}:digits']", "ctx_manager.prompts.turn='{warning}'")
    _, requests = play("<|user|>", config)
    assert "Too few in <|user|>" in TOKENIZER.decode(requests[1].context)
    assert requests[1].context.tolist().count(TOKENIZER.convert_tokens_to_ids("<|user|>")) == 3


@pytest.mark.parametrize(("reply", "fault"), [("word", "IndexError"), ("number", "a parser returns text")])
def test_a_fault_in_a_users_parser_costs_its_episode(reply, fault):
    config = counter_config(f"agent_proxy.parsers=['{HERE}:breaks']", size=3)
    [group], _ = play(lambda state: "please go" if state.episode.id else reply, config)
    assert [episode.outcome for episode in group.episodes] == ["error", "success", "success"]
    assert fault in group.episodes[0].error
    with pytest.raises(RagenError, match=fault):
        play(reply, config)


def test_a_reply_with_no_action_can_end_the_episode():
    episode, _ = episode_of("nothing", "agent_proxy.end_on_no_action=true")
    assert (episode.outcome, len(episode.turns), episode.score) == ("failure", 1, -0.1)


def test_an_answer_can_be_kept_whole():
    assert form("custom_envs.Test.split_actions=false").parse("<answer> a || b </answer>").actions == ["a || b"]


def test_earlier_thinking_can_be_dropped_from_the_prompt_but_is_still_trained():
    def script(state):
        return "rambles on" if len(state.views) == 1 else "secret</think> <answer>go</answer>"

    episode, prompts = episode_of(script, THINK, "agent_proxy.drop_earlier_thinking=true")
    assert prompts[2] == (
        "<|user|>state 0<|assistant|><|end|><|user|>Reward: 0.0\nstate 0<|assistant|><answer>go</answer><|end|>"
        "<|user|>Reward: 1.0\nstate 1<|assistant|><think>"
    )
    assert TOKENIZER.decode(episode.turns[1].reply.tokens).startswith("secret")


@pytest.mark.parametrize(
    ("chain", "message"),
    [
        ("[boxd]", "Did you mean 'boxed'"),
        ("[{type: xml, tags: move}]", "'tags' is not a setting of xml. Did you mean 'tag'"),
        ("[{type: xml, tag: '<move>'}]", "no brackets"),
        ("[{type: xml, whole: maybe}]", "valid boolean"),
        ("[{type: boxed, tag: a}]", "It has none"),
        ("[xml, think]", "Put 'think' first"),
        ("[think, xml]", "enable_think=true"),
        ("['os:getcwd']", r"must take the arguments \(text\)"),
    ],
)
def test_a_bad_chain_is_refused(chain, message):
    with pytest.raises(ConfigError, match=message):
        config = counter_config(f"agent_proxy.parsers={chain}")
        check_evaluation(config)
        ReplyFormat(config, "Test")
