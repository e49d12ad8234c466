import contextlib
import socket
from types import SimpleNamespace

import pytest

from ragen.engine.vllm.server import VllmServer, check_server
from ragen.errors import ConfigError
from tests.support import small_config


def serving(root, *adapters):
    model = {"root": str(root), "max_model_len": 10**6}
    cards = [{"id": "mine", "root": str(adapter)} for adapter in adapters]
    return SimpleNamespace(
        url="URL", is_atropos=False, model=model, adapters=cards, gives_sampled_logprobs=lambda: True
    )


def test_a_checkpoint_is_not_scored_by_a_server_that_holds_another_model(tmp_path):
    (actor := tmp_path / "global_step_1" / "actor").mkdir(parents=True)
    (tmp_path / "run.json").touch()
    config = small_config(f"model_path={actor}")
    check_server(serving(actor), config, training=False)
    check_server(with_adapter := serving("someone/base", actor), config, training=False)
    assert with_adapter.sampled_adapter == "mine"
    with pytest.raises(ConfigError, match="URL serves someone/base, so its replies would be taken for those of"):
        check_server(serving("someone/base"), config, training=False)


def test_a_server_that_is_down_is_waited_for_with_one_warning_and_then_named(caplog, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        server = VllmServer(f"http://127.0.0.1:{silent.getsockname()[1]}", 1, None)
        with contextlib.closing(server), pytest.raises(ConfigError, match=r"gave no answer .* Start it, or correct"):
            server.connect(wait_s=0.5)
    assert caplog.messages == [f"{server.name} gave no answer (ConnectError). Waiting up to 0.5 s for it."]
