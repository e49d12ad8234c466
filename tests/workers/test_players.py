"""What a run exports, as the players of a later process."""

import asyncio
import contextlib
import functools

import pytest
import torch

from ragen.algo.losses import actor_loss
from ragen.engine.interface import Request, Sampling
from ragen.errors import ConfigError
from ragen.rollout import as_ids
from ragen.workers.group import start_workers
from ragen.workers.hardware import check_room_for_players, choose_hardware
from tests.model.sources import saved_whole
from tests.support import small_config
from tests.workers.test_group import TURNS, targets_for

RUN = ["trainer.seed=5", "actor_rollout_ref.actor.optim.lr=1e-2"]


@contextlib.contextmanager
def workers_of(*overrides, training=False):
    config = small_config(*overrides)
    with start_workers(config, choose_hardware(config, training), training) as workers:
        workers.wait_until_loaded()
        yield workers


def logprobs(workers, name=None):
    request = Request(as_ids(list(range(9))), Sampling(6), 0, adapter=name)
    return torch.tensor(asyncio.run(workers.engine.generate(request)).logprobs)


def train(folder, *overrides):
    """Exports after 0 and 1 steps, and saves after 2. Returns what the learner sampled at each of those."""
    with workers_of(*RUN, *overrides, training=True) as workers:
        sampled = [logprobs(workers)]
        for step in range(2):
            workers.export_actor(folder / f"step_{step}")
            workers.update("actor", functools.partial(actor_loss, workers.config), TURNS, targets_for(TURNS))
            workers.publish_weights()
            sampled.append(logprobs(workers))
        workers.save(folder / "checkpoint")
    assert not any(torch.allclose(sampled[step], sampled[step + 1], atol=1e-2) for step in range(2))
    return sampled


def assert_replays(folder, sampled, *overrides, start, training=False):
    sources = [folder / "step_0", folder / "step_1", folder / "checkpoint" / "actor"]
    with workers_of(*overrides, training=training) as workers:
        for source, expected in zip([*map(str, sources), None], [*sampled, sampled[start]], strict=True):
            workers.add_player("player", source)
            torch.testing.assert_close(logprobs(workers, "player"), expected, atol=1e-4, rtol=0)


def test_whole_models_play_in_any_run_with_their_tokenizer(tmp_path):
    sampled = train(tmp_path)
    assert_replays(tmp_path, sampled, f"model_path={tmp_path}/checkpoint/actor", start=2)


@pytest.mark.large
def test_adapters_of_a_random_model_store_no_base_and_find_it_again(tmp_path):
    sampled = train(tmp_path, "lora.rank=2")
    assert [file.name for file in tmp_path.glob("step_1/**/*.safetensors")] == ["adapter_model.safetensors"]
    assert_replays(tmp_path, sampled, *RUN, "lora.rank=2", start=0, training=True)
    assert_replays(tmp_path, sampled, *RUN, start=0)
    for path, start in [("checkpoint/actor", 2), ("checkpoint/actor/base", 0), ("step_1", 1)]:
        assert_replays(tmp_path, sampled, f"model_path={tmp_path / path}", start=start)
    with workers_of("trainer.seed=6") as workers:
        with pytest.raises(ConfigError, match=r"another base model .*trainer\.seed"):
            workers.add_player("player", str(tmp_path / "step_1"))
        with pytest.raises(ConfigError, match="Only a training run"):
            workers.export_actor(tmp_path / "nothing")


def test_adapters_of_a_stored_model_play_on_it_wherever_it_is_and_beside_a_checkpoint(tmp_path):
    saved_whole(tmp_path / "model", num_hidden_layers=3, intermediate_size=128, num_key_value_heads=4)
    sampled = train(tmp_path, "lora.rank=2", f"model_path={tmp_path}/model")
    assert_replays(tmp_path, sampled, f"model_path={tmp_path}/checkpoint/actor", start=2)
    (tmp_path / "model").rename(tmp_path / "moved")
    assert_replays(tmp_path, sampled, f"model_path={tmp_path}/moved", start=0)


def test_a_server_that_is_evaluated_leaves_no_large_player_to_the_cpu():
    server = "actor_rollout_ref.rollout={name: vllm_server, server_urls: ['http://127.0.0.1:1']}"
    config = small_config(server, "model_path=someone/model-7B", "trainer.device=auto")
    with pytest.raises(ConfigError, match="model-7B is too large for 1 CPU rank"):
        check_room_for_players(config, choose_hardware(config, False), training=False)
