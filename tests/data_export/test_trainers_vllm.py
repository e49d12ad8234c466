"""`ragen serve` beside the vLLM of an Atropos trainer. The hub and the server are stand-ins on loopback."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ragen.engine.interface import Sampling
from ragen.engine.vllm.server import VllmServer, check_server, generate_body
from ragen.engine.vllm.spans import Span, span_parameters
from ragen.errors import ConfigError, RagenError
from ragen.rollout import Allowed, as_ids
from tests.data_export.test_serve import ONE_TURN, serve
from tests.support import small_config

ROLLOUT = "actor_rollout_ref.rollout"
LOGPROBS = {None: -1.0, "step_3": -2.0, "step_6": -3.0}
"""The log-prob of every token tells which adapter it was drawn from."""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
        if (answer := self.server.answer(self.path, body)) == "down":
            return
        self.send_response(404 if answer is None else 200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_GET = do_POST

    def log_message(self, *_):
        pass


class Atropos(ThreadingHTTPServer):
    """A hub and its trainer's vLLM on one port. After each group, the trainer makes the next of `changes`."""

    request_queue_size = 128

    def __init__(self, stock=False, changes=(), steps_per_group=1, num_steps=1000):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.stock, self.changes, self.steps_per_group, self.num_steps = (
            stock,
            list(changes),
            steps_per_group,
            num_steps,
        )
        self.adapters, self.groups, self.states, self.polls = [], [], [], 0
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, path, body):
        match path:
            case "/info":
                return {"batch_size": 4, "max_token_len": 2048}
            case "/register-env":
                return {"env_id": 0, "starting_step": 0, "num_steps": self.num_steps}
            case "/status-env":
                return {"current_step": len(self.groups) * self.steps_per_group + self.polls, "self_queue_size": 0}
            case "/scored_data":
                self.groups.append(body)
                self.states = list(self.changes.pop(0)) if self.changes else []
                return {}
        if path == "/v1/models" and self.states:  # each look finds the server in its next state
            self.adapters = self.states.pop(0)
        if self.adapters in ("down", "gone"):
            self.polls += self.adapters == "gone"
            return "down"
        return self._stock(path, body) if self.stock else self._own(path, body)

    def _own(self, path, body):
        adapter = self.adapters[-1] if self.adapters else None
        if path == "/generate":
            assert body["prompt"]["prompt_token_ids"] and "logit_bias" not in body and body["logprobs"] == 0
            token = body.get("allowed_token_ids", [5])[0]
            return {"token_ids": [[token]], "logprobs": [[[{token: LOGPROBS[adapter]}]]]}
        return {"active_adapter_path": adapter} if path == "/lora/status" else None

    def _stock(self, path, body):
        if path == "/v1/models":
            base = {"id": "base", "root": "base", "max_model_len": 10**6}
            return {"data": [base, *({"id": name, "root": f"/{name}", "parent": "base"} for name in self.adapters)]}
        if path != "/v1/completions":
            return None
        allowed = body.get("allowed_token_ids", [5, 6])
        logprob = LOGPROBS[None if body["model"] == "base" else body["model"]] * (len(allowed) > 1)
        logprobs = {"token_logprobs": [logprob], "top_logprobs": [{}]}
        return {"choices": [{"token_ids": allowed[:1], "logprobs": logprobs}]}

    def run(self, groups, *overrides):
        """For each group that the hub got, the adapters that its tokens were drawn from."""
        where = f"{ROLLOUT}.name=vllm_server", f"{ROLLOUT}.server_urls=[{self.url}/v1]"
        serve(self.url, *ONE_TURN, *where, "es_manager.train.env_groups=1", f"serve.total_groups={groups}", *overrides)
        seen = [{value for row in group["inference_logprobs"] for value in row} for group in self.groups]
        return [[name for name, logprob in LOGPROBS.items() if logprob in values] for values in seen]


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr("ragen.data_export.serve.POLL_S", 0.01)


@pytest.mark.parametrize("stock", [False, True])
def test_each_batch_is_sampled_from_the_trainers_newest_adapter(stock, capsys):
    ours = ["ragen-1"] * stock
    with Atropos(stock, [[["step_3"]], [["step_3", "step_6", *ours]]], steps_per_group=10) as trainer:
        assert trainer.run(3) == [[None], ["step_3"], ["step_6"]]
    output = "".join(capsys.readouterr())
    assert "Sampling from the adapter step_6" in output and "may not be arriving" not in output


def test_a_server_that_the_trainer_restarts_is_used_again_only_once_it_has_its_adapter():
    with Atropos(changes=[[["step_3"]], ["down", "down", [], [], ["step_6"]]]) as trainer:
        assert trainer.run(3) == [[None], ["step_3"], ["step_6"]]


def test_a_batch_that_a_restart_breaks_off_is_played_again():
    with Atropos() as trainer:
        answer = trainer.answer

        def restart_in_the_second_batch(path, body):
            if "allowed_token_ids" in body and len(trainer.groups) == 1 and trainer.adapters == []:
                trainer.adapters, trainer.states = "down", ["down", ["step_3"]]
            return answer(path, body)

        trainer.answer = restart_in_the_second_batch
        assert trainer.run(2) == [[None], ["step_3"]]


def test_a_server_that_comes_back_without_the_adapter_stops_the_command():
    with Atropos(changes=[[["step_3"]], [[]]]) as trainer, pytest.raises(RagenError, match="only the base model"):
        trainer.run(3, f"{ROLLOUT}.server_wait_s=0")
    assert len(trainer.groups) == 2


def test_a_trainer_that_ends_and_takes_its_server_along_ends_the_command():
    with Atropos(changes=[["gone"]], num_steps=4) as trainer:
        assert trainer.run(9) == [[None]]


def test_weights_that_never_change_are_warned_of(capsys):
    with Atropos(stock=True, steps_per_group=10) as trainer:
        trainer.run(2)
    assert "the same base model for 10 of the trainer's steps" in " ".join(capsys.readouterr().err.split())


def test_what_atroposs_server_cannot_do_is_refused():
    with Atropos() as trainer, contextlib.closing(VllmServer(trainer.url, 1, None)) as server:
        server.connect(0)
        with pytest.raises(ConfigError, match="takes no weights from RAGEN"):
            check_server(server, small_config(), training=True)
        with pytest.raises(ConfigError, match=r"processed_logprobs; or set .*temperature=1"):
            check_server(server, small_config(f"{ROLLOUT}.temperature=0.7"), training=False)
        trainer.answer = lambda path, body: None
        with pytest.raises(ConfigError, match="has no /v1/models either"):
            server.connect(0)


def test_end_tokens_are_banned_there_without_a_bias():
    parameters = span_parameters(Sampling(9), Allowed(as_ids([2, 3]), inverted=True), ("</think>",), 7, 0)
    body = generate_body(Span([1], parameters, "salt"))
    assert (body["stop_token_ids"], body["min_tokens"], "logit_bias" in body) == ([2, 3], 7, False)


def test_an_evaluation_samples_from_the_served_adapter_that_its_model_path_names():
    config = small_config().with_changes({"actor_rollout_ref": {"model": {"path": "/step_3"}}})
    with Atropos(stock=True) as trainer, contextlib.closing(VllmServer(trainer.url, 1, None)) as server:
        trainer.adapters = ["step_3", "step_6"]
        server.connect(0)
        check_server(server, config, training=False)
        assert server.ask(Span([1], {}, "salt"))[0].logprob == LOGPROBS["step_3"]
