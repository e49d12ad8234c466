"""Tools and thinking in the APIs' own forms, through whole evaluations and the real SDKs."""

import json

import pytest

import ragen
from ragen.engine.api.endpoints import PROVIDERS
from tests.engine.api.mock_api import API, Answer, chat, claude, error
from tests.engine.api.test_api_evaluation import GOOD, PRESET, episodes_in, on_counter
from tests.support import read_lines

TOOLS = "agent_proxy.tools=[calculator]"
SUM = '{"expression": "6*7"}'
IN_TEXT = f'<tool_call>{{"name": "calculator", "arguments": {SUM}}}</tool_call>'
THOUGHT = {"type": "thinking", "thinking": "Sum.", "signature": "signed"}
USE = {"type": "tool_use", "id": "toolu_1", "name": "calculator", "input": json.loads(SUM)}
EXTRACTION = {"type": "refusal", "category": "reasoning_extraction", "explanation": "It asks for reasoning."}


def function(id_, arguments=SUM):
    return {"id": id_, "type": "function", "function": {"name": "calculator", "arguments": arguments}}


def calling(*calls, **message):
    return chat(None, "tool_calls", tool_calls=calls, **message)


def text(words):
    return {"type": "text", "text": words}


def play(server, folder, *settings, anthropic=False):
    """One episode's metrics and turns."""
    protocol = [f"{API}.provider=anthropic", f"{API}.base_url={server.root}", f"{API}.model=m"] if anthropic else []
    metrics = ragen.evaluate(PRESET, [*on_counter(server, folder, episodes=1), *protocol, *settings])
    [episode] = episodes_in(folder)
    return metrics, episode["turns"]


def results_of(turn):
    return [call["result"] for call in turn["tool_calls"]]


def test_openais_calls_are_run_and_answered_by_id_with_their_thinking_sent_back(serve, tmp_path, monkeypatch):
    calls = [function("a") | {"extra_content": {"signature": "signed"}}, function("b", {"expression": "1+1"})]
    server = serve(calling(*calls, reasoning_content="Sum.", annotations=[]), chat(GOOD))
    monkeypatch.setitem(PROVIDERS, "openai", PROVIDERS["openai"]._replace(url=server.url))
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    metrics, turns = play(server, tmp_path, TOOLS, "agent_proxy.max_tool_calls=2")
    [tool] = server.calls[0].body["tools"]
    assert (tool["type"], tool["function"]["name"]) == ("function", "calculator")
    system, _, *exchange = server.calls[1].body["messages"]
    assert "calculator" not in system["content"]
    assert exchange == [
        {"role": "assistant", "content": "", "tool_calls": calls, "reasoning_content": "Sum."},
        {"role": "tool", "tool_call_id": "a", "content": "42"},
        {"role": "tool", "tool_call_id": "b", "content": "2\n\nYou have no tool calls left. Give your answer now."},
    ]
    assert turns[0]["reply"].startswith(f"<think>Sum.</think>{IN_TEXT}\n<tool_call>")
    assert (results_of(turns[0]), metrics["val-env/success"], metrics["api/empty_replies"]) == (["42", "2"], 1, 0)


def test_anthropics_calls_keep_their_signed_thinking_until_the_answer(serve, tmp_path):
    server = serve(claude(THOUGHT, text("\n"), USE, stop="tool_use"), claude(text(GOOD)))
    metrics, turns = play(server, tmp_path, TOOLS, anthropic=True)
    first, second, third, _ = (call.body for call in server.calls)
    [tool] = first["tools"]
    assert (tool["name"], tool["input_schema"]["required"]) == ("calculator", ["expression"])
    assert "calculator" not in first["system"]
    assert second["messages"][1:] == [
        {"role": "assistant", "content": [THOUGHT, USE]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "toolu_1", "content": "42"}]},
    ]
    assert third["messages"][1]["content"] == [USE]
    assert (results_of(turns[0]), metrics["val-env/success"]) == (["42"], 1)


@pytest.mark.parametrize(
    ("answer", "result"),
    [
        (calling(function("a", '{"expression": "6*')), "Error: the call is not JSON"),
        (calling(function("a", "[1]")), "Error: the call is not JSON"),
        (calling(function(None)), "42"),
        (error(400, "Failed to call a function.", failed_generation="<tool_call>{6*7"), "Error: the call is not JSON"),
    ],
)
def test_a_call_that_the_server_would_not_take_back_is_answered_in_text(serve, tmp_path, answer, result):
    server = serve(answer, chat(GOOD))
    metrics, turns = play(server, tmp_path, TOOLS)
    _, _, reply, answered = server.calls[1].body["messages"]
    assert (reply.keys(), answered["role"]) == ({"role", "content"}, "user") and result in answered["content"]
    assert results_of(turns[0])[0].startswith(result) and metrics["val-env/success"] == 1


@pytest.mark.parametrize(
    "refusal",
    [
        error(400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'),
        error(400, "Function tools with reasoning_effort are not supported for m in /v1/chat/completions."),
        error(404, "No endpoints found that support tool use."),
        error(500, "tools param requires --jinja flag"),
    ],
)
def test_a_server_that_takes_no_tools_gets_them_in_text(serve, tmp_path, refusal, capsys):
    server = serve(refusal, chat(IN_TEXT), chat(GOOD))
    metrics, turns = play(server, tmp_path, TOOLS)
    assert ["tools" in call.body for call in server.calls] == [True] + [False] * 4
    assert '"name": "calculator"' in server.calls[1].body["messages"][0]["content"]
    assert (results_of(turns[0]), metrics["val-env/success"]) == (["42"], 1)
    assert "called in text" in capsys.readouterr().err


def test_a_null_option_keeps_tools_in_text(serve, tmp_path):
    server = serve(claude(text(IN_TEXT)), claude(text(GOOD)))
    _, turns = play(server, tmp_path, TOOLS, f"{API}.options={{tools:null}}", anthropic=True)
    assert "tools" not in server.calls[0].body and '"name": "calculator"' in server.calls[0].body["system"]
    assert results_of(turns[0]) == ["42"]


def test_exported_chats_hold_such_calls_in_text(serve, tmp_path):
    server, file = serve(calling(function("a")), chat(GOOD)), tmp_path / "groups.jsonl"
    sizes = ["es_manager.train.env_groups=1", "es_manager.train.group_size=1", "process.total_groups=1"]
    ragen.process(PRESET, [*on_counter(server, tmp_path), *sizes, TOOLS, f"process.file={file}"])
    [[messages]] = (line["messages"] for line in read_lines(file))
    assert [message["content"] for message in messages[2:4]] == [IN_TEXT, "<tool_response>\n42\n</tool_response>"]


def test_a_model_that_refuses_to_write_its_reasoning_uses_the_apis_own_thinking(serve, tmp_path):
    replies = [claude(THOUGHT, text("<answer>go</answer>")), claude(text("<answer>go</answer>"))]

    def newer_claude(call):
        if "<think>" in json.dumps(call.body):
            return claude(stop="refusal", details=EXTRACTION, output_tokens=0)
        if "temperature" in call.body:
            return error(400, "`temperature` may only be set to 1 when thinking is enabled or in adaptive mode.")
        return replies.pop(0) if len(replies) > 1 else replies[0]

    server = serve(newer_claude)
    metrics, turns = play(server, tmp_path, anthropic=True)
    assert [turn["reply"] for turn in turns] == [f"<think>{t}</think><answer>go</answer>" for t in ("Sum.", "", "")]
    assert [call.body.get("thinking", {}).get("type") for call in server.calls] == [None] + ["adaptive"] * 4
    assert server.calls[-1].body["messages"][-1]["content"].endswith("form: <answer>your actions</answer>")
    names = "val-env/success", "api/refusals", "api/retries", "api/prompt_tokens"
    assert [metrics[name] for name in names] == [1, 0, 1, 40]


def test_the_same_refusal_through_a_gateway(serve, tmp_path):
    refusal = Answer(chat(None, "content_filter").body | {"stop_details": EXTRACTION})
    server = serve(lambda call: refusal if "<think>" in json.dumps(call.body) else chat("<answer>go</answer>"))
    assert play(server, tmp_path)[0]["val-env/success"] == 1 and len(server.calls) == 4


@pytest.mark.parametrize(
    ("answer", "cause", "requests"),
    [
        (claude(stop="refusal", details=EXTRACTION), "reasoning_extraction: It asks for reasoning.", 2),
        (claude(stop="refusal", details={"category": "cyber", "explanation": None}), "cyber", 1),
        (chat(None, "content_filter"), "content_filter", 1),
        (chat([{"type": "refusal", "refusal": "I cannot."}]), "I cannot.", 1),
    ],
)
def test_a_refusal_that_stands_is_saved_and_shown_with_its_cause(serve, tmp_path, capsys, answer, cause, requests):
    server = serve(answer)
    metrics, [turn] = play(server, tmp_path, "agent_proxy.max_turn=1", anthropic="content" in answer.body)
    assert (turn["api"]["refused"], turn["api"]["refusal"], turn["actions"]) == (True, cause, [])
    assert (metrics["api/refusals"], len(server.calls)) == (1, requests)
    assert cause.rstrip(".") in capsys.readouterr().err
