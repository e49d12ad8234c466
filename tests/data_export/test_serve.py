"""`ragen serve`. The large tests play the trainer's part against the real hub of atroposlib."""

import contextlib
import os
import socket
import subprocess
import threading
import time
from concurrent.futures import Future
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx2
import pytest

import ragen
from ragen.data_export.batches import PlayedGroup
from ragen.data_export.hub import Hub
from ragen.data_export.records import Transcript
from ragen.data_export.serve import hub_groups, reason_to_drop
from ragen.errors import ConfigError, RagenError
from tests.support import ROOT, SMALL_RUN, made_up_group, small_config

PATIENCE_S = 120
ONE_TURN = "agent_proxy.max_turn=1", "serve.keep_equal_scores=true"


def serve(url, *overrides):
    return ragen.serve("tiny", [*SMALL_RUN, f"serve.hub_url={url}", *overrides])


def in_background(function, *arguments):
    future = Future()

    def run():
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def until(ask):
    deadline = time.monotonic() + PATIENCE_S
    while not (answer := ask()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return answer


class RealHub:
    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._client = httpx2.Client(base_url=self.url, headers={"Connection": "close"}, timeout=PATIENCE_S)

    def start(self):
        command = [ROOT / ".venv/atropos-hub/bin/run-api", "--host", "127.0.0.1", "--port", str(self.port)]
        self._job = subprocess.Popen(command, env=os.environ | {"WANDB_MODE": "disabled"}, stdout=subprocess.DEVNULL)
        until(self._is_up)

    def kill(self):
        self._job.kill()
        self._job.wait()

    def get(self, path, **body):
        return self._client.request("GET", path, json=body or None).json()

    def reset(self):
        self._client.get("/reset_data")

    def add_trainer(self, batch_size=8, max_token_len=2048, num_steps=1000):
        unused = {"wandb_group": "", "wandb_project": "", "checkpoint_dir": "", "save_checkpoint_interval": 1}
        sizes = {"batch_size": batch_size, "max_token_len": max_token_len, "starting_step": 0, "num_steps": num_steps}
        self._client.post("/register", json=unused | sizes).raise_for_status()
        assert self.get("/batch") == {"batch": None}

    def weight_of_a_newcomer(self):
        """1 if no other environment is connected."""
        env = {"max_token_length": 9, "desired_name": "other", "weight": 1, "group_size": 4}
        env_id = self._client.post("/register-env", json=env).json()["env_id"]
        return self.get("/status-env", env_id=env_id)["env_weight"]

    def _is_up(self):
        assert self._job.poll() is None
        with contextlib.suppress(httpx2.TransportError):
            return self.get("/")


@pytest.fixture(scope="module")
def running_hub():
    subprocess.run(["bash", ROOT / "scripts/setup_atropos_hub.sh"], check=True)
    hub = RealHub()
    hub.start()
    yield hub
    hub.kill()


@pytest.fixture
def hub(running_hub):
    running_hub.reset()
    return running_hub


@pytest.fixture
def polls(monkeypatch):
    """The hub's answers to `serve`, which show where it is without a guess at how long that takes."""
    seen = []
    for asked in (Hub.trainer, Hub.status):

        def recorded(self, method=asked):
            seen.append(method(self))
            return seen[-1]

        monkeypatch.setattr(Hub, asked.__name__, recorded)
    monkeypatch.setattr("ragen.data_export.serve.POLL_S", 0.02)
    return seen


@pytest.mark.large
def test_the_hub_returns_our_groups_as_a_batch(hub, polls, monkeypatch):
    sent, send = [], Hub.send
    monkeypatch.setattr(Hub, "send", lambda self, group: (sent.append(group), send(self, group)))
    job = in_background(serve, hub.url, "serve.total_groups=2", "agent_proxy={max_turn: 6, without_history: false}")
    until(lambda: len(polls) > 1)  # it is waiting for a trainer
    hub.add_trainer()
    assert job.result(PATIENCE_S).sent == 2
    batch = hub.get("/batch")["batch"]
    assert len(batch) == 2 and [{key: group[key] for key in sent[0]} for group in batch] == sent
    for group in batch:
        assert len(group["tokens"]) == 4 and len(set(group["scores"])) > 1
        for row in zip(group["tokens"], group["masks"], group["inference_logprobs"], strict=True):
            trained = [(mask == token, logprob <= 0) for token, mask, logprob in zip(*row, strict=True)]
            assert set(trained) == {(True, True), (False, False)}
    assert hub.weight_of_a_newcomer() == 1


@pytest.mark.large
def test_it_pauses_while_the_queue_is_full_and_ends_with_the_trainer(hub, polls):
    hub.add_trainer(batch_size=16, num_steps=4)
    job = in_background(serve, hub.url, *ONE_TURN, "serve.max_queued_batches=2")
    until(lambda: polls.count((0, 8)) >= 5)
    assert hub.get("/status")["queue_size"] == 8
    batches = [until(lambda: hub.get("/batch")["batch"]) for _ in range(4)]
    assert [len(batch) for batch in batches] == [4] * 4
    assert job.result(PATIENCE_S).sent >= 16


@pytest.mark.large
def test_it_outlives_a_restart_of_the_hub(hub, polls, capsys):
    hub.add_trainer(batch_size=16)
    job = in_background(serve, hub.url, *ONE_TURN, "serve.max_queued_batches=1")
    until(lambda: (0, 4) in polls)
    hub.kill()
    hub.start()
    hub.add_trainer(batch_size=32, num_steps=1)
    assert len(until(lambda: hub.get("/batch")["batch"])) == 8
    assert job.result(PATIENCE_S).sent >= 12
    assert "Registering again" in capsys.readouterr().err


@pytest.mark.large
@pytest.mark.parametrize("during_the_post", [False, True])
def test_a_hub_that_has_started_again_gets_no_data_before_its_trainer(hub, polls, monkeypatch, during_the_post):
    restarted, request, send = threading.Event(), httpx2.Client.request, Hub.send

    def restart_once():
        if restarted.is_set():
            return False
        hub.kill()
        hub.start()
        polls.clear()
        restarted.set()
        return True

    def lose_the_post(client, method, path, **options):
        if path == "/scored_data" and restart_once():
            raise httpx2.ConnectError("lost")
        return request(client, method, path, **options)

    if during_the_post:
        monkeypatch.setattr(httpx2.Client, "request", lose_the_post)
    else:
        monkeypatch.setattr(Hub, "send", lambda self, group: (restart_once(), send(self, group)))
    hub.add_trainer()
    job = in_background(serve, hub.url, *ONE_TURN, "serve.total_groups=2")
    until(lambda: restarted.is_set() and (None in polls or job.done()))
    hub.add_trainer()
    assert hub.get("/info")["batch_size"] == 8
    assert job.result(PATIENCE_S).sent == len(hub.get("/batch")["batch"]) == 2


@pytest.mark.large
def test_groups_that_the_trainer_cannot_take_stop_it_with_the_cause(hub):
    hub.add_trainer(batch_size=8, max_token_len=5)
    with pytest.raises(ConfigError, match="group_size to a divisor of 8"):
        serve(hub.url, "es_manager.train.group_size=3")
    with pytest.raises(RagenError, match=r"last 2 batches .* too_long. Raise the trainer's max_token_len"):
        serve(hub.url, *ONE_TURN, "serve.max_idle_batches=2")
    assert hub.get("/status")["queue_size"] == 0 and hub.weight_of_a_newcomer() == 1


def played(*episodes, scores=(0, 1, 2, 3)):
    """Each episode is its sequences' tokens. A token of 0 is not trained."""
    pieces = [[Transcript(tokens=ids, masks=[token or -100 for token in ids]) for ids in own] for own in episodes]
    return PlayedGroup(0, made_up_group(*scores), pieces)


def test_episodes_of_several_sequences_make_several_whole_groups():
    groups = hub_groups(played([[1], [2], [3]], [[4]], [[5], [0], [6]], [[7]]), small_config())
    assert [group["tokens"] for group in groups] == [[[1], [4], [5], [7]], [[2], [4], [6], [7]], [[3], [4], [5], [7]]]
    assert [group["scores"] for group in groups] == [[0, 1, 2, 3]] * 3


def test_a_group_is_dropped_for_a_reason():
    config, three = small_config(), [[[1]]] * 3
    assert reason_to_drop(played(*three, [[1, 1]]), config, max_tokens=2) is None
    assert reason_to_drop(played(*three, [[1, 1, 1]]), config, max_tokens=2) == "too_long"
    assert reason_to_drop(played(*three), config, 2) == reason_to_drop(played(*three, [[0]]), config, 2) == "incomplete"
    assert reason_to_drop(played(*three, [[1]], scores=[0.3] * 3 + [0.1 + 0.2]), config, 2) == "equal_scores"
    assert reason_to_drop(played(*three, [[1]], scores=[10.7] * 3 + [10.700001]), config, 2) == "equal_scores"
    assert reason_to_drop(played(*three, [[1]], scores=[0.0] * 3 + [1e-10]), config, 2) is None


@contextlib.contextmanager
def answering(*answers):
    left = list(answers)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = left.pop(0)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_busy_proxy_is_asked_again():
    with answering((503, b""), (200, b'{"batch_size": 8, "max_token_len": 9}')) as url:
        assert Hub(small_config(f"serve.hub_url={url}").serve).trainer() == (8, 9)


def test_another_kind_of_server_is_named():
    answers = (404, b'{"detail": "Not Found"}'), (200, b"<html>"), (200, b'{"model": "x"}')
    with answering(*answers) as url:
        hub = Hub(small_config(f"serve.hub_url={url}").serve)
        for _ in answers:
            with pytest.raises(RagenError, match="not to that of the inference server"):
                hub.trainer()


def test_a_dead_hub_is_named_before_a_model_loads_and_its_password_is_not(capsys):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(RagenError, match=f"hub at http://{address} has not answered for 0.1 s .* `run-api`"):
            serve(f"'http://me:hunter2@{address}'", "serve.hub_timeout_s=0.1")
    output = "".join(capsys.readouterr())
    assert "Loading" not in output and "hunter2" not in output
    assert "updates will not reach this model" in output and "With agent_proxy.constrain_actions" in output


def test_an_api_model_is_refused():
    with pytest.raises(ConfigError, match="A hub needs tokens"):
        ragen.serve("tiny", ["actor_rollout_ref.rollout.name=api"])
