import json
import os
import re
import socket
import subprocess
import sys
import time

import httpx2
import pytest
from fastapi.testclient import TestClient

from ragen.errors import ConfigError
from ragen.web.app import create_app, serve
from ragen.web.library import Library
from tests.web.stored import append_metrics

TOKEN = "a-token-of-some-length"
PATHS = ["/", "/app.js", "/api/runs"]


def client_of(folder, token=None, address="http://127.0.0.1:8700"):
    return TestClient(create_app(Library(folder), token), address)


def a_run(folder, secret):
    folder.mkdir(parents=True)
    append_metrics(folder, {"step": 1, secret: 1.0})
    return folder


@pytest.mark.parametrize("host", ["127.0.0.1:8700", "localhost:9000", "[::1]:8700", "localhost"])
def test_this_machines_own_names_are_served(tmp_path, host):
    answer = client_of(tmp_path).get("/", headers={"Host": host, "Origin": f"http://{host}"})
    assert answer.status_code == 200 and "default-src 'self'" in answer.headers["Content-Security-Policy"]


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.test"},
        {"Origin": "http://127.0.0.1:8701"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "rebound.test:8700", "Origin": "http://rebound.test:8700", "Sec-Fetch-Site": "same-origin"},
        {"Host": "localhost.other.test"},
        {"Host": "["},
    ],
)
def test_other_sites_are_refused(tmp_path, headers):
    client = client_of(tmp_path)
    assert [client.get(path, headers=headers).status_code for path in PATHS] == [403] * 3
    assert client.post("/api/play/games", headers=headers, json={}).status_code == 403


def test_every_route_needs_the_token(tmp_path):
    client = client_of(tmp_path, TOKEN)
    routes = client.app.openapi()["paths"]
    asked = [(method, path.replace("{name}", "a")) for path in routes for method in routes[path]]
    assert len(asked) > 20
    for given in ({}, {"token": "wrong"}, {"token": "é"}, {"token": ""}):
        assert [client.get(path, params=given).status_code for path in PATHS] == [401] * 3
    client.get("/", params={"token": TOKEN})  # any other port of this host would get the cookie that this sets
    [cookie] = client.cookies.values()
    assert TOKEN not in cookie
    for headers in ({}, {"Authorization": f"Bearer {cookie}"}, {"Host": "localhost/app.js?"}):
        assert {client.request(method, path, headers=headers).status_code for method, path in asked} == {401}
    assert "Authorization: Bearer" in client.get("/api/runs").json()["error"]
    assert [client.get(path).status_code for path in ("/", "/app.js", "/?token=wrong")] == [200, 200, 401]


@pytest.mark.parametrize(
    "given",
    [
        {"headers": {"Authorization": f"Bearer {TOKEN}"}},
        {"headers": {"Authorization": f"token {TOKEN}"}},
        {"params": {"token": TOKEN}},
    ],
)
def test_a_script_sends_the_token_with_each_request(tmp_path, given):
    a_run(tmp_path / "own", "public")
    client = client_of(tmp_path, TOKEN, "http://cluster.test:8700")
    assert [run["name"] for run in client.get("/api/runs", **given).json()["runs"]] == ["own"]
    client.headers["Origin"] = "http://other.test"
    assert client.get("/api/runs", **given).status_code == 403


def test_on_loopback_the_link_has_a_token_and_a_log_that_holds_it_is_private(tmp_path):
    command = [sys.executable, "-m", "ragen.cli", "ui", "--port", "0"]
    (log := tmp_path / "job.out").touch()
    log.chmod(0o644)
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output, cwd=tmp_path) as server:
        try:
            while not (link := re.search(r"(http://127.0.0.1:\d+/)\?token=(\S{32})\n", log.read_text())):
                assert server.poll() is None, log.read_text()
                time.sleep(0.05)
            with httpx2.Client(base_url=link[1], trust_env=False, timeout=60) as client:
                assert [client.get(path).status_code for path in PATHS] == [401] * 3
                assert [client.get(path, params={"token": link[2]}).status_code for path in PATHS] == [200] * 3
                client.headers["Authorization"] = f"Bearer {link[2]}"
                endless = (b" " * 100_000 for _ in range(30))
                assert client.post("/api/play/games", content=endless).status_code == 413
                assert client.get("/api/run", params={"run": "a" * 64_000}).status_code == 414
        finally:
            server.terminate()
    assert log.stat().st_mode & 0o777 == 0o600 and log.read_text().count(link[2]) == 1


@pytest.mark.parametrize(
    ("route", "body", "status", "said"),
    [
        ("games", b" " * 2_000_001, 413, "2,000,000 bytes"),
        ("games", b"[" * 1_000_000, 400, "nested 16 deep"),
        ("games", b'{"a":' * 17 + b"1" + b"}" * 17, 400, "nested 16 deep"),
        ("games", b'"' + b'\\"' * 900_000, 400, "JSON decode error"),
        ("games", b"\xff\xff\xff", 400, "parsing the body"),
        ("games", {"tag": '"' + "[" * 99, "seed": 1}, 400, "SimpleSokoban"),  # brackets in text are no nesting
        ("games", {"tag": "a" * 4_001, "seed": 1}, 400, "4,000 characters"),
        ("games", {"tag": "Diplomacy", "seed": 1, "horizon": 10**9}, 400, "99 years"),
        ("games", {"tag": "Bandit", "seed": 1, "players": dict.fromkeys(range(1_001), "person")}, 400, "1,000 seats"),
        ("games", dict.fromkeys(range(10_000), 1), 400, "tag: Field required"),
        ("games/a/moves", {"revision": 0, "actions": ["Up"] * 1_001}, 400, "at most 1000 items"),
        ("games/a/moves", {"revision": 0, "reply": "a" * 100_001}, 400, "at most 100000 characters"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_request_past_a_limit_gets_a_short_refusal_that_names_it(tmp_path, route, body, status, said):
    content = body if isinstance(body, bytes) else json.dumps(body)
    headers = {"Content-Type": "application/json"}
    answer = client_of(tmp_path).post(f"/api/play/{route}", content=content, headers=headers)
    assert answer.status_code == status and said in answer.json()["error"] and len(answer.text) < 2_000
    assert list(tmp_path.iterdir()) == []


def test_nothing_outside_the_folder_is_served(tmp_path):
    outside, served = a_run(tmp_path / "outside", "secret"), tmp_path / "served"
    own = a_run(served / "own", "public")
    (outside / "config.yaml").write_text("trainer: {seed: secret}")
    (outside / "val_step_1.jsonl").write_text("secret\n")
    (served / "linked").symlink_to(outside)
    (served / "leaky").mkdir()
    (served / "leaky" / "metrics.jsonl").symlink_to(outside / "metrics.jsonl")
    (own / "config.yaml").symlink_to(outside / "config.yaml")
    (own / "episodes").symlink_to(outside)
    for client in (client_of(served), client_of(own)):
        for name in ("../outside", str(outside), "linked", "own/../../outside", "own/episodes", "\0", "x" * 5000):
            assert client.get("/api/run", params={"run": name}).status_code == 404
        assert client.get("/api/saved?run=own").json()["steps"]["val"] == []
        assert client.get("/api/step?run=own&mode=val&step=1").status_code == 404
        for path in ("/api/runs", "/api/run?run=own", "/api/run?run=leaky", "/%2e%2e/guard.py", "/own/metrics.jsonl"):
            assert not re.search("secret|Who may", client.get(path).text)
    assert client_of(own).get("/api/run?run=leaky").status_code == 404  # its sibling


def test_an_evaluations_files_cannot_lead_outside_the_folder(tmp_path):
    (outside := tmp_path / "outside.json").write_text('{"secret": 1}')
    (served := tmp_path / "served").mkdir()
    for ending in ("jsonl", "metrics.json", "config.yaml"):
        (served / f"linked.{ending}").symlink_to(outside)
    (served / "own.jsonl").touch()
    (served / "own.metrics.json").write_text("{}")
    (served / "own.config.yaml").symlink_to(outside)
    client = client_of(served)
    answers = [
        client.get(f"/api/{path}") for path in ("runs", "evaluation?run=own.jsonl", "evaluation?run=linked.jsonl")
    ]
    assert [(each.status_code, "secret" in each.text) for each in answers] == [(200, False), (200, False), (404, False)]


def test_mistakes_in_the_command_name_their_fix(tmp_path, monkeypatch):
    with pytest.raises(ConfigError, match="is not a folder"):
        serve(str(tmp_path / "missing"), "127.0.0.1", 0, None)
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(ConfigError, match="--port 0"):
        serve(str(tmp_path), "127.0.0.1", taken.getsockname()[1], None)
    with pytest.raises(ConfigError, match="Correct --host or --port"):
        serve(str(tmp_path), "127.0.0.1", 70000, None)
    monkeypatch.setenv("RAGEN_UI_TOKEN", "short")
    with pytest.raises(ConfigError, match="16 or more"):
        serve(str(tmp_path), "127.0.0.1", 0, None)


@pytest.mark.large
def test_on_another_address_it_makes_a_token_and_insists_on_it(tmp_path):
    script = """
import re, subprocess, sys, httpx2
command = [sys.executable, "-m", "ragen.cli", "ui", "--host", "10.7.0.1"]
with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
    address = re.search(r"http://\\S+", server.stdout.readline())[0]
    with httpx2.Client(trust_env=False, follow_redirects=True, timeout=60) as client:
        print(address, *(client.get(url).status_code for url in (address.partition("?")[0], address)))
    server.terminate()
"""
    network = 'ip link set lo up; ip address add 10.7.0.1/32 dev lo; exec "$0" -c "$1"'
    command = ["unshare", "--map-root-user", "--net", "sh", "-ec", network, sys.executable, script]
    variables = {name: value for name, value in os.environ.items() if name != "RAGEN_UI_TOKEN"}
    said = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=120)
    assert re.fullmatch(r"http://10.7.0.1:8700/\?token=\S{32} 401 200\n", said.stdout), said.stderr
    assert list(tmp_path.iterdir()) == []
