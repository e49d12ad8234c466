import os

import pytest

from ragen.engine.api import pool
from tests.engine.api.mock_api import MockApi


@pytest.fixture(autouse=True)
def no_real_keys(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_", "TOGETHER_", "DEEPSEEK_")):
            monkeypatch.delenv(name)


@pytest.fixture
def serve(monkeypatch):
    """Starts mock servers. They recover at once, so cooldowns are short."""
    monkeypatch.setattr(pool, "FIRST_COOLDOWN_S", 0.01)
    servers = []
    yield lambda *script: servers.append(MockApi(*script)) or servers[-1]
    for server in servers:
        server.shutdown()
        server.server_close()
