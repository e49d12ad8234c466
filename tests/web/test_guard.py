import os
import re
import socket
import subprocess
import sys

import pytest
from fastapi.testclient import TestClient

from ragen.errors import ConfigError
from ragen.web.app import create_app
from ragen.web.library import Library
from ragen.web.server import serve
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


def test_a_token_is_needed_once_and_then_leaves_the_address(tmp_path):
    client = client_of(tmp_path, TOKEN, "http://cluster.test:8700")
    for given in ({}, {"token": "wrong"}, {"token": "é"}, {"token": ""}):
        assert [client.get(path, params=given).status_code for path in PATHS] == [401] * 3
    assert client.get("/api/runs", headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200
    assert str(client.get("/", params={"token": TOKEN}).url) == "http://cluster.test:8700/"
    assert [client.get(path).status_code for path in PATHS] == [200] * 3
    assert client.get("/api/runs", headers={"Origin": "http://other.test"}).status_code == 403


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
command = [sys.executable, "-c", "from ragen.cli import main; main()", "ui", "--host", "10.7.0.1"]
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
