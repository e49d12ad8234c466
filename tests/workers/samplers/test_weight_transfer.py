"""What can be checked of the GPU transfers without a GPU: that vLLM's own classes accept what we hand them."""

import dataclasses
import threading
from unittest import mock

import pytest
import torch

from ragen.engine.vllm.arguments import engine_arguments
from ragen.engine.vllm.replica import Replica
from ragen.errors import RagenError
from ragen.model.loading import load_model
from ragen.workers import weight_transfer
from ragen.workers.hardware import Hardware
from ragen.workers.model_files import has_stored_names
from ragen.workers.sharding import Placer, Rank
from ragen.workers.weight_transfer import Receiver, Receivers, Transfer, init_info, weight_source
from tests.support import model_config, small_config, small_policy

pytestmark = pytest.mark.vllm

SERVERS = (Receiver("http://127.0.0.1:1", 2), Receiver("http://127.0.0.1:2", 1))


@pytest.fixture
def rank(tmp_path):
    own = Rank(0, Hardware("cpu", 1, 1, "bfloat16"), str(tmp_path / "ranks"))
    yield own
    own.close()


def test_vllms_nccl_sender_takes_sharded_weights_to_receivers_that_each_have_their_own_place(rank):
    from vllm.distributed.weight_transfer import WeightTransferTrainerFactory, nccl_engine

    policy, sent = small_policy(tie_word_embeddings=True), {}
    expected = {name: weight.detach().bfloat16() for name, weight in policy.model.named_parameters()}
    model, clients, all_joined = (
        Placer(rank).shard(policy, False).model,
        [mock.Mock(), mock.Mock()],
        threading.Barrier(2),
    )
    for client in clients:
        client.init_weight_transfer_engine.side_effect = lambda _: all_joined.wait(60)
    with (  # the two calls that need a GPU
        mock.patch.object(nccl_engine, "open_trainer_endpoint"),
        mock.patch.object(nccl_engine, "packed_nccl_broadcast_producer", lambda iterator, **_: sent.update(iterator)),
    ):
        WeightTransferTrainerFactory.trainer_init(
            init_info(Transfer("nccl", SERVERS), model, rank),
            client=Receivers(clients, [2, 1]),
            source=weight_source(model, rank),
        ).send_weights()
    torch.testing.assert_close(sent, expected, atol=0, rtol=0)
    joined = [nccl_engine.NCCLWeightTransferInitInfo(**c.init_weight_transfer_engine.call_args[0][0]) for c in clients]
    assert [(i.master_address, i.rank_offset, i.world_size) for i in joined] == [("127.0.0.1", n, 4) for n in (1, 3)]
    for client in clients:
        steps = [call[0] for call in client.method_calls[1:]]
        assert steps == ["start_weight_update", "update_weights", "finish_weight_update"]


def test_a_receiver_that_fails_ends_the_broadcast_that_the_others_wait_in():
    waiting, failing, aborted = mock.Mock(), mock.Mock(), threading.Event()
    waiting.update_weights.side_effect = lambda _: aborted.wait()
    failing.update_weights.side_effect = RuntimeError("CUDA out of memory.")
    client = Receivers([waiting, failing], [1, 1])
    client.abort = aborted.set
    with pytest.raises(RagenError, match=r"did not take the weights: CUDA out of memory.*weight_transfer=files"):
        client.update_weights({})
    assert aborted.is_set()


@pytest.mark.parametrize(("family", "expected"), [("qwen2", True), ("llama", True), ("mixtral", False)])
def test_weights_that_transformers_renames_are_told_apart(family, expected):
    assert has_stored_names(load_model(model_config(family))) == expected


def test_an_ipc_chunk_holds_the_largest_tensor(rank, monkeypatch):
    monkeypatch.setattr(weight_transfer, "CHUNK_BYTES", 1)
    model = small_policy().model
    info = init_info(Transfer("ipc", SERVERS), model, rank)
    assert (info.backend, info.packed_buffer_size_bytes) == ("ipc", 2 * model.lm_head.weight.numel())


def test_a_replica_has_each_method_that_vllms_ray_client_calls():
    from vllm.distributed.weight_transfer import RayVLLMWeightSyncClient

    actor = mock.Mock()
    client = Receivers([RayVLLMWeightSyncClient(actor)], [1])
    with mock.patch("ray.get"):
        client.init_weight_transfer_engine({})
        client.start_weight_update()
        client.update_weights({})
        client.finish_weight_update()
    assert len(actor.method_calls) == 4
    for name, arguments, _ in actor.method_calls:
        assert getattr(Replica, name.removesuffix(".remote")).__code__.co_argcount == 1 + len(arguments)


@pytest.mark.parametrize("backend", ["ipc", "nccl"])
def test_vllm_knows_the_arguments_for_a_gpu(backend):
    from vllm import AsyncEngineArgs

    config = small_config("lora.rank=12", "actor_rollout_ref.rollout.tensor_model_parallel_size=2")
    ours = engine_arguments(config, "bfloat16", on_gpu=True, training=True)
    taken = AsyncEngineArgs(model="/", **ours, weight_transfer_config={"backend": backend})
    assert (taken.enable_sleep_mode, taken.max_lora_rank, taken.tensor_parallel_size) == (True, 16, 2)
    assert dataclasses.asdict(taken.weight_transfer_config)["backend"] == backend
