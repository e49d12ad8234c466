"""What the tests of Play's routes and of its pages share."""

import contextlib
import threading

from tests.engine.api.mock_api import MockApi, chat
from tests.web.store_games import POWERS


def answer(action):
    return chat(f"<think></think><answer>{action}</answer>")


def as_france(bot="bot:random", **others):
    return {"seat": "FRANCE", "players": dict.fromkeys(POWERS, bot) | others | {"FRANCE": "person"}, "horizon": 1}


@contextlib.contextmanager
def hanging(reply, requests=1):
    """A server that holds back its reply to the first `requests` until `server.release` is set."""
    release = threading.Event()
    with MockApi(*[lambda _: release.wait() and reply] * requests, reply) as server:
        server.release = release
        try:
            yield server
        finally:
            release.set()
