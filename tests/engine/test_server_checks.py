from types import SimpleNamespace

import pytest

from ragen.engine.vllm.server import check_server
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
