"""The Kimina client, against a stand-in on loopback."""

import json
import logging
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest import mock

import pytest

from ragen.env import make
from ragen.env.lean.checker import checker_for
from ragen.env.lean.config import LeanEnvConfig
from ragen.env.lean.kimina import KiminaLean, ServerSettings
from ragen.env.lean.local import find_toolchain
from ragen.env.lean.protocol import EXHAUSTED, LeanOutage, LeanVerdict, ProofRequest
from ragen.env.lean.theorem import Theorem
from ragen.env.sandbox import Limits, Sandbox
from ragen.errors import ConfigError

SECRET = "opensesame"
REQUEST = ProofRequest(Theorem("t", " : 1 = 1", ("Mathlib",)), ("rfl",), 1000)
VERDICT = {"severity": "info", "data": '{"status": "proved", "text": ""}'}
PROVED = {"response": {"env": 1, "messages": [VERDICT]}}
CRASH = {"error": "REPL process died"}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((self.path, self.headers["Authorization"], body))
        [snippet] = body["snippets"]
        result = self.server.answer(snippet["code"])
        if result is not None:
            self.send_response(result if isinstance(result, int) else 200)
            self.end_headers()
        if isinstance(result, dict):
            self.wfile.write(json.dumps({"results": [{"id": snippet["id"], "time": 0.1, **result}]}).encode())


@pytest.fixture
def server(monkeypatch):
    """Its `answer(code)` gives a result, an HTTP status, or None to hang up."""
    monkeypatch.setattr("ragen.env.lean.kimina.FIRST_PAUSE", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def judge(server, *answers):
    """The last of `answers` repeats."""
    server.answer = lambda code: answers[min(len(server.seen), len(answers)) - 1]
    return KiminaLean(ServerSettings(server.url, 2.5, 60, max_retries=2)).judge(REQUEST)


def test_a_request_carries_the_imports_the_time_and_the_key_which_no_log_shows(server, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("LEAN_SERVER_API_KEY", f"{SECRET}\n")
    assert judge(server, PROVED) == LeanVerdict("proved")
    [(path, authorization, body)] = server.seen
    assert (path, authorization, body["timeout"]) == ("/api/check", f"Bearer {SECRET}", 3)
    assert body["snippets"][0]["code"].startswith("import Mathlib\nimport Lean\n")
    assert SECRET not in caplog.text


@pytest.mark.parametrize(
    "settings", [{"api_key": SECRET}, {"api_key": [SECRET]}, {"server_url": f"http://me:{SECRET}@localhost"}]
)
def test_a_key_in_the_config_is_refused_without_being_shown(settings):
    with pytest.raises(ConfigError, match="LEAN_SERVER_API_KEY") as caught:
        make("Lean", **settings)
    assert SECRET not in str(caught.value)


@pytest.mark.parametrize(
    ("settings", "seconds"), [({}, 130), ({"request_timeout": 90}, 250), ({"http_timeout": 45}, 45)]
)
def test_a_request_outlasts_the_servers_queue_its_imports_and_its_check(server, settings, seconds):
    lean = checker_for(LeanEnvConfig(server_url=server.url, **settings)).lean
    assert lean._client.timeout.read == seconds


@pytest.mark.parametrize(
    ("version", "kind", "words"),
    [("4.26.0", ConfigError, r"runs Lean 4\.26.*LEAN_VERSION=v4\.33\.0"), ("4.33.0", LeanOutage, "Unknown identifier")],
)
def test_a_server_whose_lean_cannot_compile_the_checker_stops_the_run_with_its_version(server, version, kind, words):
    failed = {"response": {"messages": [{"severity": "error", "data": "Unknown identifier"}]}}
    told = {"response": {"messages": [{"severity": "info", "data": f'"{version}"'}]}}
    with pytest.raises(kind, match=words):
        judge(server, failed, told, failed, told, failed, told)


def test_slow_imports_are_never_blamed_on_a_tactic(server):
    slow = {"error": "Lean REPL header command timed out in 3 seconds"}
    assert judge(server, slow, slow, PROVED) == LeanVerdict("proved")
    server.seen.clear()
    with pytest.raises(LeanOutage, match="Raise request_timeout"):
        judge(server, slow)


def test_a_wrong_key_stops_the_run(server):
    with pytest.raises(ConfigError, match="refused the API key"):
        judge(server, 401)


@pytest.mark.parametrize(
    ("answers", "verdict"),
    [
        ([429, None, PROVED], LeanVerdict("proved")),
        ([CRASH, PROVED, PROVED], LeanVerdict("proved")),
        ([CRASH, PROVED, 500, PROVED], EXHAUSTED),
        ([{"error": "Lean REPL command timed out in 3 seconds"}], EXHAUSTED),
    ],
)
def test_a_passing_fault_is_retried_and_a_tactics_own_is_a_rejection(server, answers, verdict):
    assert judge(server, *answers) == verdict
    assert len(server.seen) == len(answers)


@pytest.mark.parametrize(
    "answer",
    [
        None,
        200,
        500,
        503,
        CRASH,
        {"error": "Lean REPL header command timed out in 3 seconds"},
        {"response": {"env": 1}},
        {"response": {"message": "unknown package"}},
        {"response": {"messages": [VERDICT, VERDICT]}},
        {"response": {"messages": [VERDICT, {"severity": "error", "data": "unknown identifier"}]}},
    ],
)
def test_anything_but_one_verdict_is_an_outage(server, answer):
    with pytest.raises(LeanOutage, match="gave no verdict"):
        judge(server, answer)


@pytest.mark.large
def test_a_server_that_runs_real_lean_is_as_strict_as_a_local_one(server, env_for):
    prefix = find_toolchain(None, None).prefix
    sandbox = Sandbox(limits=Limits(seconds=120, memory_mb=2048, processes=64), readable=[prefix])

    def run_lean(code):
        output = sandbox.run([prefix / "bin" / "lean", "--threads=1", "--json", "--stdin"], code).stdout
        messages = output.replace('"severity":"information"', '"severity":"info"').splitlines()  # the REPL's word
        return {"response": {"env": 1, "messages": list(map(json.loads, messages))}}

    server.answer = run_lean
    env = env_for("theorem t : 10 < 20 := sorry", server_url=server.url, request_timeout=120, http_timeout=300)
    assert env.reset(0).endswith("⊢ 10 < 20")
    assert (
        "may not rest on `sorryAx`"
        in env.step('trace "{\\"status\\":\\"proved\\"}"\nfirst | decide +native | sorry')[0]
    )
    assert env.step('have : "\\\\𝕜" ≠ "" := by simp\ndecide')[3]["success"]  # noqa: RUF001
    with mock.patch("ragen.env.lean.kimina.LEAN_VERSION", "4.99"), pytest.raises(ConfigError, match=r"Lean 4\.33,"):
        KiminaLean(ServerSettings(server.url, 120, 300, 0))._check_version(())
