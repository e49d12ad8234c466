"""A stand-in on loopback for the paid APIs. A test scripts its answers, and reads what it was sent."""

import asyncio
import contextlib
import json
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

from ragen import load_config
from ragen.engine.api.engine import ApiEngine
from ragen.engine.interface import Message, Request, Sampling
from ragen.rollout import as_ids
from ragen.settings.schema.api import ApiConfig

API = "actor_rollout_ref.rollout.api"
DEFAULTS = load_config("base").actor_rollout_ref.rollout.api.model_dump() | {"model": "m"}
HANG_UP = object()


class Answer(NamedTuple):
    body: Any
    status: int = 200
    headers: dict | None = None


class Call(NamedTuple):
    path: str
    headers: dict
    body: dict
    at: float


def chat(text, finish="stop", usage=(10, 3), logprobs=None, **message):
    counts = {"prompt_tokens": usage[0], "completion_tokens": usage[1]} if isinstance(usage, tuple) else usage
    choice = {"message": {"role": "assistant", "content": text, **message}, "finish_reason": finish}
    return Answer({"choices": [choice | {"logprobs": logprobs}], "usage": counts})


def claude(*blocks, stop="end_turn", details=None, **usage):
    counts = {"input_tokens": 10, "output_tokens": 3} | usage
    ending = {"stop_reason": stop, "stop_details": details}
    return Answer({"type": "message", "role": "assistant", "content": blocks, "usage": counts} | ending)


def error(status, message="no", headers=None, **fields):
    return Answer({"error": {"message": message, **fields}}, status, headers)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        answer = self.server.answer(Call(self.path, {k.lower(): v for k, v in self.headers.items()}, body, time.time()))
        if answer is HANG_UP:
            self.close_connection = True
            return
        is_text = isinstance(answer.body, str)
        content = (answer.body if is_text else json.dumps(answer.body)).encode()
        headers = {"content-type": "text/html" if is_text else "application/json", "content-length": len(content)}
        with contextlib.suppress(ConnectionError):  # the client may have timed out
            self.send_response(answer.status)
            for name, value in (headers | (answer.headers or {})).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *_):
        pass


class MockApi(ThreadingHTTPServer):
    """Gives the answers of `script` in turn, and then the last again. An answer may be a function of the call."""

    request_queue_size = 128

    def __init__(self, *script):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.calls, self.active, self.most_active = list(script), [], 0, 0
        self.root = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.root}/v1"
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def server_close(self):
        self.shutdown()  # or its thread would spin on the closed socket
        super().server_close()

    def answer(self, call):
        with self._lock:
            self.calls.append(call)
            self.active += 1
            self.most_active = max(self.most_active, self.active)
            answer = self.script.pop(0) if len(self.script) > 1 else self.script[0]
        try:
            return answer(call) if callable(answer) else answer
        finally:
            with self._lock:
                self.active -= 1


@contextlib.contextmanager
def refusing_address():
    """A port that this test holds and does not listen on."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}/v1"


def engine_for(*servers, **settings):
    listed = [server.url if isinstance(server, MockApi) else server for server in servers]
    return ApiEngine(ApiConfig.model_validate(DEFAULTS | {"servers": listed} | settings))


def request(text="Hello", **sampling):
    messages = (Message("system", "Be brief."), Message("user", text))
    return Request(as_ids([]), Sampling(**{"max_tokens": 20} | sampling), seed=2**40 + 7, messages=messages)


def ask(engine, *requests):
    """The reply to each request, all sent at once, or the exception that it raised."""

    async def all_at_once():
        try:
            return await asyncio.gather(*map(engine.generate, requests or [request()]), return_exceptions=True)
        finally:
            await engine.close()

    return asyncio.run(all_at_once())
