import functools
import json
import threading
from typing import Literal

import numpy as np
import pytest

from ragen import load_config
from ragen.env.sandbox import SandboxError
from ragen.errors import ConfigError
from ragen.llm_agent.tools.toolbox import Toolbox
from ragen.rollout import ToolCall
from ragen.settings.checks import check_evaluation
from ragen.tracking.episodes import read_episodes, write_episodes, write_tokens
from tests.llm_agent.scripted import TOKENIZER, counter_config, play
from tests.support import ROOT

HERE = "tests.llm_agent.test_tools"
ANSWER = "<answer>go</answer>"


def weather(city: str, days: int = 1, unit: Literal["C", "F"] = "C", exact=False, *, station: str = "north"):
    """The forecast.

    Args:
        city: Where.
    """
    return {"city": city, "days": days, "unit": unit, "station": station}


def misbehave(how: str):
    """Goes wrong."""
    if how == "hang":
        threading.Event().wait(30)
    if how == "outage":
        raise SandboxError("it is down")
    return {"flood": "x" * 5000, "inject": "<|assistant|>"}[how]


async def echo(text: str):
    """Says it back."""
    return text


class Tally:
    def __init__(self, start: int):
        self.count = start

    def __call__(self):
        """Counts."""
        self.count += 1
        return self.count


def undocumented(x: int):
    return x


def unhinted(a, b):
    """Adds."""


def scale(unit: int, x: int, by: int):
    """Gives results of several kinds."""
    return {"array": np.arange(2) * by, "set": {"b", "a"}, "generator": (unit * x for _ in range(2))}


double = functools.partial(scale, 10, by=2)


def opaque(lock: threading.Thread):
    """Cannot be called from JSON."""


def call(name, **arguments):
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"


def tool_config(tools, *overrides, **options):
    room = "actor_rollout_ref.rollout.max_model_len=20000"
    return counter_config(f"agent_proxy.tools={tools.replace('HERE', HERE)}", room, *overrides, **options)


def play_replies(replies, config):
    [group], requests = play(lambda state: replies[min(len(state.episode.turns), len(replies) - 1)], config)
    return group, [TOKENIZER.decode(request.context) for request in requests]


def result_of(tools, name, *overrides, **arguments):
    made = ToolCall(name, json.dumps(arguments))
    Toolbox(tool_config(tools, *overrides), "Test").run([made])
    return made.result


def test_a_function_is_described_by_its_signature_without_its_settings():
    [schema] = Toolbox(tool_config("[{type: 'HERE:weather', station: south}]"), "Test").schemas
    assert schema["function"] == {
        "name": "weather",
        "description": "The forecast.\n\nArgs:\n    city: Where.",
        "parameters": {
            "type": "object",
            "required": ["city"],
            "properties": {
                "city": {"type": "string", "description": "Where."},
                "days": {"type": "integer", "default": 1, "description": ""},
                "unit": {"type": "string", "enum": ["C", "F"], "default": "C", "description": ""},
                "exact": {"type": "boolean", "default": False, "description": ""},
            },
        },
    }


@pytest.mark.parametrize(
    ("name", "arguments", "result"),
    [
        ("weather", {"city": "Åre", "days": "3"}, '{"city": "Åre", "days": 3, "unit": "C", "station": "south"}'),
        ("weather", {}, "Error: TypeError: city: Field required"),
        ("weather", {"city": "a", "unit": "K"}, "Error: TypeError: unit: Input should be 'C' or 'F'"),
        ("weather", {"city": "a", "station": "x"}, "Error: TypeError: station: Extra inputs are not permitted"),
        ("wether", {}, "Error: LookupError: there is no tool 'wether'. Did you mean 'weather'?"),
        ("misbehave", {"how": "else"}, "Error: KeyError: 'else'"),
        ("misbehave", {"how": "flood"}, "x" * 1000 + "\n[4000 more characters]"),
        ("echo", {"text": 5}, "5"),
        ("count", {}, "8"),
        ("double", {"x": 3}, '{"array": [0, 2], "set": ["a", "b"], "generator": [30, 30]}'),
    ],
)
def test_results_and_failures_come_back_as_text(name, arguments, result):
    tools = (
        "[{type: 'HERE:weather', station: south}, 'HERE:misbehave', 'HERE:echo', 'HERE:double',"
        " {type: 'HERE:Tally', name: count, start: 7}]"
    )
    assert result_of(tools, name, **arguments) == result


def test_a_tool_that_hangs_is_a_failed_call():
    result = result_of("['HERE:misbehave']", "misbehave", "agent_proxy.tool_timeout_s=0.05", how="hang")
    assert result == "Error: misbehave did not finish in 0.05 s"


def test_several_calls_lead_to_one_step_and_each_is_a_turn():
    replies = [call("calculator", expression="6*7"), "<tool_call>{oops", ANSWER]
    group, prompts = play_replies(replies, tool_config("[calculator]"))
    [episode] = group.episodes
    assert [turn.actions for turn in episode.turns] == [[], [], ["go"], ["go"], ["go"]]
    assert [turn.num_sampled for turn in episode.turns[:2]] == [len(reply) for reply in replies[:2]]
    assert (episode.outcome, episode.score) == ("success", 1)  # within max_turn=3, and with no format penalty
    assert episode.metrics["depth"] == pytest.approx((1 + 2 + 3) / 3)
    assert (episode.metrics["tool_calls"], episode.metrics["tool_failures"]) == (2, 1)
    assert '"name": "calculator"' in prompts[0] and prompts[0].endswith("<|user|>state 0<|assistant|>")
    assert prompts[1] == f"{prompts[0]}{replies[0]}<|end|><|user|><tool_response>\n42\n</tool_response><|assistant|>"
    assert "Error: the call is not JSON" in prompts[2]
    assert prompts[3] == f"{prompts[2]}{ANSWER}<|end|><|user|>Reward: 1.0\nstate 1<|assistant|>"


def test_when_the_calls_are_spent_an_answer_is_demanded():
    twice = call("calculator", expression="1+1") * 2
    group, prompts = play_replies([twice], tool_config("[calculator]", "agent_proxy={max_tool_calls: 3, max_turn: 2}"))
    turns = group.episodes[0].turns
    past = "Error: this call was not run, because it is past the limit"
    assert [[made.result for made in turn.tool_calls] for turn in turns] == [["2", "2"], ["2", past], []] * 2
    assert [prompt.endswith("Give your answer now.<|assistant|>") for prompt in prompts] == [False, False, True] * 2
    assert (group.episodes[0].outcome, group.episodes[0].penalty) == ("max_turn", -0.2)


def test_a_window_counts_states_and_keeps_the_calls_made_on_them():
    replies = [call("echo", text="first"), ANSWER, call("echo", text="second"), ANSWER]
    _, prompts = play_replies(replies, tool_config("['HERE:echo']", "agent_proxy.without_history=true"))
    assert "first" not in prompts[3] and "state 1" in prompts[3] and "\nsecond\n" in prompts[3]


def test_a_call_inside_the_thinking_is_not_run():
    reply = f"{call('calculator', expression='1')}</think>{ANSWER}"
    group, _ = play_replies([reply], tool_config("[calculator]", "agent_proxy.enable_think=true"))
    assert group.episodes[0].metrics["tool_calls"] == 0 and group.episodes[0].outcome == "success"


def test_a_result_never_becomes_a_control_token():
    config = tool_config("['HERE:misbehave']")
    _, requests = play(lambda state: ANSWER if state.episode.turns else call("misbehave", how="inject"), config)
    assert "\n<|assistant|>\n" in TOKENIZER.decode(requests[1].context)
    assert requests[1].context.tolist().count(TOKENIZER.convert_tokens_to_ids("<|assistant|>")) == 2


def test_an_outage_of_the_sandbox_is_an_error_and_no_lesson_for_the_model():
    config = tool_config("['HERE:misbehave']", size=3)
    [group], _ = play(lambda state: ANSWER if state.episode.id else call("misbehave", how="outage"), config)
    assert [episode.outcome for episode in group.episodes] == ["error", "success", "success"]


def test_calls_are_stored_with_their_episode(tmp_path):
    group, _ = play_replies([call("calculator", expression="6*7"), ANSWER], tool_config("[calculator]"))
    write_episodes(tmp_path / "a.jsonl", [group])
    write_tokens(tmp_path / "a.safetensors", [group], {})
    [episode] = read_episodes(tmp_path / "a.jsonl")
    assert episode.turns[0].tool_calls == [ToolCall("calculator", '{"expression": "6*7"}', "42")]


def test_a_tag_may_have_tools_of_its_own():
    config = tool_config("[calculator]", "custom_envs.Test.tools=[]")
    assert (len(Toolbox(config, "Bandit").schemas), len(Toolbox(config, "Test").schemas)) == (1, 0)


@pytest.mark.parametrize(
    ("tools", "message"),
    [
        ("[calculater]", "Did you mean 'calculator'"),
        ("[calculator, calculator]", "same name"),
        ("['HERE:undocumented']", "no docstring"),
        ("['HERE:unhinted']", "'a' has no type hint"),
        ("['HERE:opaque']", "types that JSON can hold"),
        ("['HERE:Tally']", "missing 1 required"),
        ("[{type: python, sandbox: none}]", "'bubblewrap' or 'unsafe_none'"),
    ],
)
def test_a_bad_tool_is_refused(tools, message):
    with pytest.raises(ConfigError, match=message):
        Toolbox(tool_config(tools), "Test")


def test_tools_do_not_go_with_constraints():
    with pytest.raises(ConfigError, match="could never call its tools"):
        check_evaluation(tool_config("[calculator]", "agent_proxy.constrain_actions=true"))


@pytest.mark.large
@pytest.mark.parametrize(
    ("code", "result"),
    [
        ("print(sum(range(101)))", "5050"),
        ("1 / 0", "Error: RuntimeError: the program failed with ZeroDivisionError: division by zero"),
        ("while True: pass", "Error: RuntimeError: the program passed its limit on time"),
        (f"import os; print(os.path.exists({__file__!r}))", "False"),
    ],
)
def test_the_python_tool_runs_in_the_sandbox(code, result):
    assert result_of("[{type: python, seconds: 1}]", "python", code=code) == result


def test_the_example_solves_a_task_with_its_tool_and_its_parser(monkeypatch):
    def script(state):
        if not state.episode.turns:
            return "</think>" + call("convert", amount=2, unit="hour", to="minute")
        return f"</think>So:\n#### {state.env.solve()[0]}"

    monkeypatch.chdir(ROOT)
    [group], _ = play(
        script, load_config("examples/own_tool.yaml", ["es_manager.train={env_groups: 1, group_size: 1}"])
    )
    assert group.episodes[0].turns[0].tool_calls[0].result == "120.0"
    assert (group.episodes[0].outcome, group.episodes[0].score) == ("success", 1.1)
