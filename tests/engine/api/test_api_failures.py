"""Rate limits, outages and mistakes, through the real SDK."""

import email.utils
import threading
import time

import pytest

from ragen.engine.api.faults import retry_after
from ragen.engine.interface import RequestFailed
from ragen.errors import RagenError
from tests.engine.api.mock_api import HANG_UP, Answer, ask, chat, engine_for, error, refusing_address, request

OK = chat("fine")
PAST_THE_CAP = "Request too large for model `m` on tokens per minute (TPM): Limit 6000, Requested 6294"


def texts(replies):
    return [reply.written.text for reply in replies]


def test_a_rate_limit_holds_back_every_request_for_as_long_as_the_server_asks(serve):
    server = serve(error(429, "Slow down", {"retry-after": "0.3"}), OK)
    engine = engine_for(server)
    assert texts(ask(engine, *[request()] * 4)) == ["fine"] * 4
    assert server.calls[1].at - server.calls[0].at >= 0.29
    assert (engine.metrics()["api/retries"], len(server.calls)) == (1, 5)


def test_retry_after_is_read_in_each_of_its_forms():
    assert retry_after({"retry-after-ms": "250", "retry-after": "1"}) == 0.25
    assert 3000 < retry_after({"retry-after": email.utils.formatdate(time.time() + 3600, usegmt=True)}) <= 3600
    assert [retry_after({"retry-after": text}) for text in ("soon", "-1", "inf", "nan", "")] == [None] * 5


@pytest.mark.parametrize(
    "fault",
    [
        *(error(status) for status in (408, 500, 503, 529)),
        error(413, PAST_THE_CAP, code="rate_limit_exceeded"),
        error(400, "Input tokens exceed your tokens-per-day allowance"),
        error(403, "Rate limit exceeded"),
        Answer("<html>Bad gateway</html>", 502),
        Answer({"choices": []}),
        Answer({"error": {"message": "upstream failed"}}),
        Answer(""),
        chat("half a rep", finish="abort"),
        HANG_UP,
    ],
)
def test_a_passing_fault_is_tried_again(serve, fault):
    server = serve(fault, OK)
    assert texts(ask(engine_for(server))) == ["fine"] and len(server.calls) == 2


def test_a_server_that_hangs_is_timed_out_and_another_takes_over(serve):
    over = threading.Event()
    hung, sound = serve(lambda call: over.wait(60) and OK), serve(OK)
    [lost] = ask(engine_for(hung, timeout_s=0.05, max_retries=0))
    assert isinstance(lost, RequestFailed) and "took over api.timeout_s (0.05 s)" in str(lost)
    engine = engine_for(hung, sound, timeout_s=0.5, max_retries=50)
    assert texts(ask(engine)) == ["fine"] and engine.metrics()["api/retries"] >= 1
    over.set()


def test_a_request_that_always_fails_costs_only_itself(serve):
    server = serve(lambda call: error(500, "boom") if "poison" in str(call.body) else OK)
    engine = engine_for(server, max_retries=2)
    lost, *rest = ask(engine, request("poison"), *[request()] * 5)
    assert (lost.outcome, str(lost)) == ("error", f"The request failed 3 time(s). {server.url} answered 500: boom.")
    assert texts(rest) == ["fine"] * 5 and engine.metrics()["api/failed_requests"] == 1


def test_a_request_that_never_fits_a_rate_limit_is_an_error_with_its_cause_and_no_overflow(serve):
    [lost] = ask(engine_for(serve(error(413, PAST_THE_CAP)), max_retries=1))
    assert lost.outcome == "error" and "failed 2 time(s)" in str(lost) and PAST_THE_CAP in str(lost)


@pytest.mark.parametrize("status", [200, 400])
def test_a_gateway_is_understood_by_the_words_of_the_provider_behind_it(serve, status):
    server = serve(error(status, "Provider returned error", metadata={"raw": '{"error": "prompt is too long"}'}))
    assert ask(engine_for(server))[0].outcome == "overflow" and len(server.calls) == 1


def test_a_dead_server_gets_one_request_at_a_time_and_its_share_once_it_is_back(serve):
    flaky, sound = serve(error(503)), serve(OK)
    engine = engine_for(flaky, sound, max_concurrency=3, max_retries=1)
    assert texts(ask(engine, *[request()] * 20)) == ["fine"] * 20
    assert (flaky.most_active, len(sound.calls)) == (1, 20)

    together = threading.Barrier(3)
    flaky.script = [chat("back"), lambda call: [together.wait(30), chat("back")][1]]
    while texts(ask(engine)) != ["back"]:
        time.sleep(0.02)
    assert sorted(texts(ask(engine, *[request()] * 6))) == ["back"] * 3 + ["fine"] * 3


def test_a_wait_beyond_the_limit_ends_the_waiting_requests_without_sending_them(serve):
    server = serve(OK, error(429, "Daily limit", {"retry-after": "3600"}))
    first, *lost = ask(engine_for(server, max_concurrency=1), *[request()] * 6)
    assert first.written.text == "fine" and len(server.calls) == 2
    assert all(isinstance(each, RequestFailed) and "Daily limit" in str(each) for each in lost)


def test_credit_that_runs_out_midway_keeps_what_was_paid_for(serve):
    server = serve(OK, error(429, "You exceeded your current quota", code="insufficient_quota"))
    first, *lost = ask(engine_for(server, max_concurrency=1, outage_timeout_s=0.05), *[request()] * 30)
    assert first.written.text == "fine" and len(server.calls) < 10
    assert all(isinstance(each, RequestFailed) and "quota" in str(each) for each in lost)


@pytest.mark.parametrize(
    ("answer", "advice"),
    [
        (error(401, "Missing key"), "No key was sent"),
        (error(404, "The model `m` does not exist", code="model_not_found"), "There is no model 'm'"),
        (error(400, "Model Not Exist"), "There is no model 'm'"),
        (error(400, "The supported API model names are a, b, but you passed m"), "There is no model 'm'"),
        (error(400, "The model `m` has been decommissioned"), "There is no model 'm'"),
        (error(410, "Gone"), "There is no model 'm'"),
        (Answer({"detail": "Not Found"}, 404), "usually ends in /v1"),
        (error(429, "You exceeded your current quota", code="insufficient_quota"), "no credit"),
        (Answer("<html>Welcome</html>"), "not the API's address"),
    ],
)
def test_a_wrong_setting_costs_one_request_and_says_what_to_do(serve, answer, advice):
    server = serve(answer)
    errors = ask(engine_for(server), *[request()] * 20)
    assert all(isinstance(each, RagenError) and advice in str(each) for each in errors) and len(server.calls) == 1


def test_an_option_that_the_server_refuses_stops_the_run_after_a_few_requests(serve):
    server = serve(error(400, "Unsupported parameter: 'temperature'"))
    *_, last = ask(engine_for(server, options={"temperature": 0.3}), *[request()] * 20)
    assert isinstance(last, RagenError) and "api.options" in str(last) and len(server.calls) == 3


def test_a_rejected_prompt_is_not_sent_again(serve):
    server = serve(error(400, "Flagged by the usage policy", code="invalid_prompt"), OK)
    lost, kept = ask(engine_for(server), request(), request())
    assert (lost.outcome, kept.written.text, len(server.calls)) == ("error", "fine", 2)


def test_a_server_that_was_never_up_is_a_mistake_only_if_there_is_no_other(serve):
    with refusing_address() as nowhere:
        [stopped] = ask(engine_for(nowhere))
        assert isinstance(stopped, RagenError) and "Start the server" in str(stopped)
        assert texts(ask(engine_for(nowhere, serve(OK)), *[request()] * 4)) == ["fine"] * 4


@pytest.mark.parametrize(
    "words",
    [
        "This model's maximum context length is 8192 tokens. However, your messages resulted in 8545 tokens.",
        "prompt is too long: 210000 tokens > 200000 maximum",
        "the request exceeds the available context size, try increasing it",
        "The input (9000 tokens) is longer than the model's context length (8192 tokens).",
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4097.",
    ],
)
def test_too_long_a_context_is_an_overflow(serve, words):
    server = serve(error(400, words))
    assert [lost.outcome for lost in ask(engine_for(server), *[request()] * 4)] == ["overflow"] * 4
    assert len(server.calls) == 4
