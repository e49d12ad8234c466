"""What is sent in each protocol, what is read back, and where keys go."""

import asyncio
import traceback

import pytest

from ragen.engine.api.endpoints import PROVIDERS, endpoints_of
from ragen.engine.interface import Message, Request, Sampling
from ragen.errors import ConfigError, RagenError
from ragen.rollout import TextCompletion, Usage, as_ids
from ragen.settings.schema.api import ApiConfig
from tests.engine.api.mock_api import DEFAULTS, Answer, ask, chat, claude, engine_for, error, request

KEY = "sk-made-up-0123456789"


def test_a_chat_request_and_its_reply(serve):
    usage = {"prompt_tokens": 30, "completion_tokens": 9, "prompt_tokens_details": {"cached_tokens": 20}}
    server = serve(chat("Hi", usage=usage | {"completion_tokens_details": {"reasoning_tokens": 7}}))
    engine = engine_for(server, options={"reasoning_effort": "low", "top_k": None})
    [reply] = ask(engine, request(temperature=0.5, top_p=0.9, top_k=5, stop_strings=("</answer>",)))
    assert server.calls[0].path == "/v1/chat/completions"
    assert server.calls[0].body == {
        "model": "m",
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}],
        "max_tokens": 20,
        "seed": 7,
        "temperature": 0.5,
        "top_p": 0.9,
        "reasoning_effort": "low",
    }
    assert reply.written == TextCompletion("m", "Hi", reasoning="", usage=Usage(30, 9, 20, 7))
    assert (reply.tokens, reply.logprobs, reply.finish_reason) == ([], [], "stop")


def test_a_reasoning_model_is_asked_again_without_what_it_refuses(serve, caplog):
    def reasoning_model(call):
        if "max_tokens" in call.body:
            return error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        if "temperature" in call.body:
            return error(400, "Unsupported value: 'temperature' does not support 0 with this model.")
        return chat("Hi")

    server = serve(reasoning_model)
    replies = ask(engine_for(server, max_retries=0), *[request(temperature=0.0)] * 5)
    assert [reply.written.text for reply in replies] == ["Hi"] * 5 and len(server.calls) == 7
    assert server.calls[-1].body["max_completion_tokens"] == 20
    assert caplog.text.count("temperature is left out") == 1


@pytest.mark.parametrize(
    ("field", "words"),
    [
        ("temperature", "invalid temperature: only 1 is allowed for this model"),
        ("top_p", "invalid top_p: only 0.95 is allowed for this model"),
        ("temperature", "Temperature must be 1.0 for reasoning models"),
        ("top_p", "`top_p` must be greater than or equal to 0.95 or unset when thinking is enabled."),
    ],
)
def test_a_setting_that_the_model_fixes_is_left_to_it(serve, caplog, field, words):
    server = serve(lambda call: error(400, words) if field in call.body else chat("Hi"))
    replies = ask(engine_for(server, max_retries=0), *[request(temperature=0.5, top_p=0.5)] * 4)
    assert [reply.written.text for reply in replies] == ["Hi"] * 4 and len(server.calls) == 5
    assert f"{field} is left out" in caplog.text


@pytest.mark.parametrize(
    "message",
    [
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": t} for t in "Hm"]}, "Hi"]},
        {"content": [{"type": "thinking", "thinking": "Hm"}, {"type": "text", "text": "Hi"}]},
        {"content": [{"type": "reasoning", "summary": [{"text": "Hm"}]}, {"type": "text", "text": "Hi"}]},
        {"content": [{"type": "reasoning", "text": "Hm"}, {"type": "text", "text": "Hi"}, {"type": "image_url"}]},
        {"content": "Hi", "reasoning": None, "reasoning_details": [{"type": "reasoning.text", "text": "Hm"}]},
        {"content": "Hi", "thinking": "Hm", "tool_calls": []},
    ],
)
def test_thinking_is_read_wherever_a_server_puts_it(serve, message):
    [reply] = ask(engine_for(serve(chat(None, **message))))
    assert reply.written == TextCompletion("m", "Hi", "Hm", usage=Usage(10, 3))


@pytest.mark.parametrize("words", ["temperature: range: 0..1", "temperature must be 0 to 1, which is its range"])
def test_a_temperature_out_of_range_is_not_dropped(serve, words):
    server = serve(error(400, words))
    [lost] = ask(engine_for(server), request(temperature=1.5))
    assert "range" in str(lost) and len(server.calls) == 1


def test_empty_replies_and_refusals_are_the_models_own_and_are_counted(serve, caplog):
    server = serve(chat(None), chat("", "length"), chat(None, refusal="I cannot."), chat("Hi", usage=None))
    engine = engine_for(server, max_concurrency=1)
    assert [reply.written.text for reply in ask(engine, *[request()] * 4)] == ["", "", "I cannot.", "Hi"]
    names = "empty_replies", "cut_off", "refusals", "missing_usage", "retries", "prompt_tokens"
    assert [engine.metrics()[f"api/{name}"] for name in names] == [2, 1, 1, 1, 0, 30]
    assert "Raise actor_rollout_ref.rollout.response_length" in caplog.text


def test_log_probs_are_kept_as_given_and_missing_ones_are_reported(serve, caplog):
    forms = [
        {"content": [{"token": "H", "logprob": -0.5}, {"token": "i", "logprob": -2.0}]},
        {"tokens": ["H", "i"], "token_logprobs": [-0.5, -2.0]},
        {"content": [{"token": "H", "logprob": -0.5}, {"token": "i", "logprob": None}]},
        None,
    ]
    server = serve(*(chat("Hi", logprobs=form) for form in forms))
    engine = engine_for(server, logprobs=True, max_concurrency=1)
    given = [("H", -0.5), ("i", -2.0)]
    assert [reply.written.logprobs for reply in ask(engine, *[request()] * 4)] == [given, given, None, None]
    assert server.calls[0].body["logprobs"] is True and engine.metrics()["api/missing_logprobs"] == 2
    assert caplog.text.count("gives no log-probs") == 1


def test_an_anthropic_request_and_its_reply(serve, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    blocks = {"type": "thinking", "thinking": "Hm.", "signature": "s"}, {"type": "text", "text": "Hi"}
    server = serve(claude(*blocks, cache_read_input_tokens=20, cache_creation_input_tokens=5))
    messages = (*request().messages, Message("assistant", " "), Message("user", "Well?"))
    engine = engine_for(server.root, provider="anthropic", api_key_env="MY_KEY")
    # With its default time-out, the SDK refuses to send this many tokens.
    [reply] = ask(engine, Request(as_ids([]), Sampling(64000, temperature=0.0), 0, messages=messages))
    [call] = server.calls
    assert (call.path, call.headers["x-api-key"], call.body["system"]) == ("/v1/messages", KEY, "Be brief.")
    assert [message["content"] for message in call.body["messages"]] == ["Hello", "(no reply)", "Well?"]
    assert call.body.keys() == {"model", "system", "messages", "max_tokens", "temperature"}
    assert reply.written == TextCompletion("m", "Hi", "Hm.", usage=Usage(35, 3, cached_tokens=20))


def test_anthropics_faults_and_endings(serve):
    def fault(status, kind, message):
        return Answer({"type": "error", "error": {"type": kind, "message": message}}, status)

    server = serve(
        fault(529, "overloaded_error", "Overloaded"),
        fault(400, "invalid_request_error", "`temperature` is deprecated for this model."),
        claude(stop="refusal"),
        claude({"type": "text", "text": "H"}, stop="max_tokens"),
        fault(400, "invalid_request_error", "prompt is too long: 210000 tokens > 200000 maximum"),
        fault(404, "not_found_error", "model: m"),
    )
    engine = engine_for(server.root, provider="anthropic", logprobs=True)
    [refused], [cut_off], [too_long] = (ask(engine) for _ in range(3))
    assert (refused.written.refused, cut_off.finish_reason, too_long.outcome) == (True, "length", "overflow")
    assert (engine.metrics()["api/retries"], engine.metrics()["api/missing_logprobs"]) == (1, 1)
    assert "There is no model 'm'" in str(ask(engine_for(server.root, provider="anthropic"))[0])


def test_two_engines_run_side_by_side_and_outlive_an_event_loop(serve):
    engines = [engine_for(serve(chat(name)), model=name) for name in ("white", "black")]

    async def both():
        return [reply.written.text for reply in await asyncio.gather(*(e.generate(request()) for e in engines))]

    assert asyncio.run(both()) == asyncio.run(both()) == ["white", "black"]
    assert [(e.metrics()["api/replies"], e.metrics()["api/retries"]) for e in engines] == [(2, 0), (2, 0)]


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_nothing_meant_for_a_provider_goes_to_another_address(serve, monkeypatch, provider):
    for name in ("API_KEY", "ADMIN_KEY", "AUTH_TOKEN", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"{provider.upper()}_{name}", KEY)
    monkeypatch.setenv(
        f"{provider.upper()}_CUSTOM_HEADERS", f"X-Gateway: {KEY}\nauthorization: {KEY}\nx-api-key: {KEY}"
    )
    server = serve(chat("Hi") if provider == "openai" else claude({"type": "text", "text": "Hi"}))
    assert ask(engine_for(server, provider=provider))[0].written.text == "Hi"
    assert KEY not in str(server.calls)


def test_a_redirect_is_not_followed(serve):
    other = serve(chat("Hi"))
    [stopped] = ask(engine_for(serve(Answer("", 307, {"location": f"{other.url}/chat/completions"}))))
    assert f"redirects to {other.url}" in str(stopped) and not other.calls


def test_a_refused_key_is_named_by_its_variable_only(serve, monkeypatch):
    monkeypatch.setenv("MY_KEY", f"{KEY}\n")
    server = serve(error(401, f"Incorrect API key provided: sk-made***6789. You sent {KEY}."))
    engine = engine_for(server, api_key_env="MY_KEY")
    [stopped] = ask(engine)
    assert server.calls[0].headers["authorization"] == f"Bearer {KEY}"
    assert isinstance(stopped, RagenError) and "The key in MY_KEY was refused" in str(stopped)
    assert "6789" not in "".join(traceback.format_exception(stopped)) + repr(engine.endpoints) + str(engine)


def test_each_server_of_a_pool_gets_its_own_key(monkeypatch):
    for name in ("OPENAI_API_KEY", "TOGETHER_API_KEY", "MY_KEY"):
        monkeypatch.setenv(name, name.lower())

    def keys(**settings):
        return [endpoint.key for endpoint in endpoints_of(ApiConfig.model_validate(DEFAULTS | settings))]

    pool = [PROVIDERS["openai"].url + "/", "http://localhost:1/v1", {"provider": "together"}]
    assert keys(servers=pool) == ["openai_api_key", None, "together_api_key"]
    assert keys(servers=pool, api_key_env="MY_KEY") == ["my_key", "my_key", "together_api_key"]
    with pytest.raises(ConfigError, match="DEEPSEEK_API_KEY is not set"):
        keys(provider="deepseek")
    monkeypatch.setenv("MY_KEY", "two\nlines")
    with pytest.raises(ConfigError, match="Copy the key again"):
        keys(api_key_env="MY_KEY")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://localhost:1/v1")  # the key is then that server's
    with pytest.raises(ConfigError, match="OPENAI_BASE_URL is set"):
        keys()
