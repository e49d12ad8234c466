import asyncio

import psutil
import pytest
import torch

from ragen.engine.interface import Sampling
from ragen.errors import WorkerDied
from ragen.model.loading import load_model
from ragen.model.source import start_of
from tests.model.sources import saved_adapter
from tests.support import is_alive
from tests.workers.rollout_backends.contract import (
    Contract,
    Updates,
    assert_sampled_from,
    gaps,
    generate,
    learn,
    opened,
    requests,
)

pytestmark = pytest.mark.vllm

IN_RAY = ["trainer.launcher=ray", "actor_rollout_ref.rollout.name=vllm"]
TIED = "actor_rollout_ref.model.override_config.tie_word_embeddings=true"
ON_CUDA = ["trainer.device=cuda", "actor_rollout_ref.rollout={gpu_memory_utilization: 0.2, enforce_eager: false}"]


class TestWholeModelOnTwoReplicas(Contract):
    @pytest.fixture(scope="class")
    @classmethod
    def session(cls, tmp_path_factory):
        folder = tmp_path_factory.mktemp("run")
        with opened(folder, *IN_RAY, TIED, "actor_rollout_ref.rollout.replicas=2") as own:
            processes = psutil.Process().children(recursive=True)
            yield own
        assert not [process for process in processes if is_alive(process) and "VLLM" in process.name().upper()]
        assert not list(folder.rglob(".vllm*"))

    def test_a_group_stays_on_one_replica_and_a_dead_replica_is_named(self, session):
        import ray

        ray.kill(session.workers.backend.instances[1].actor)
        first, second = (requests(Sampling(3))[start : start + 3] for start in (0, 3))
        with pytest.raises(WorkerDied, match="vLLM replica 1 died"):
            for _ in range(100):  # the kill is not instant
                generate(session, second)
        assert len(generate(session, first)) == 3


def test_two_ranks_update_a_tensor_parallel_replica_whose_workers_each_account_for_their_shard(tmp_path):
    parallel = "trainer.n_gpus_per_node=2", "actor_rollout_ref.rollout.tensor_model_parallel_size=2"
    with opened(tmp_path, *IN_RAY, *parallel) as session:
        learn(session)
        asked = requests(Sampling(8))
        assert gaps(session, asked, generate(session, asked)).max() < 1e-4
        first, second = session.workers.backend.instances[0].receipts()
    assert first.held["model.norm.weight"] == second.held["model.norm.weight"]
    assert first.held["model.embed_tokens.weight"] != second.held["model.embed_tokens.weight"]


def test_with_nf4_vllm_samples_from_the_rounded_base(tmp_path):
    qlora = "lora={rank: 4, alpha: 16, base_dtype: nf4}", "actor_rollout_ref.rollout.dtype=bfloat16"
    with opened(tmp_path, *IN_RAY, *qlora) as session:
        learn(session)
        asked = requests(Sampling(8))
        assert gaps(session, asked, generate(session, asked)).max() < TestLora.tolerance


class TestLora(Updates):
    tolerance = 0.15  # vLLM's adapters need bf16

    @pytest.fixture(scope="class")
    @classmethod
    def session(cls, tmp_path_factory):
        lora = ["lora.rank=4", "lora.alpha=16", "actor_rollout_ref.rollout.dtype=bfloat16"]
        with opened(tmp_path_factory.mktemp("run"), *IN_RAY, *lora) as own:
            yield own

    def test_adapters_and_the_base_model_stay_out_of_the_workers(self, session, tmp_path):
        workers, start = session.workers, start_of(session.workers.config)
        workers.backend.engine.has_fallen_back = False
        workers.add_player("base", None)
        models = {"base": load_model(start.model, start.seed), "adapter": saved_adapter(start, tmp_path, seed=1)}
        workers.add_player("adapter", str(tmp_path))
        assert_sampled_from(session, models, self.tolerance)
        assert not workers.backend.engine.has_fallen_back
        assert len(list(workers.backend.folder.glob("adapter-*"))) == 2  # the first and the latest

    def test_a_reply_keeps_its_version_through_a_swap(self, session):
        workers, [request] = session.workers, requests(Sampling(8), groups=1, size=1)

        async def across_a_swap():
            begun = asyncio.ensure_future(workers.engine.generate(request))
            await asyncio.sleep(0)
            workers.publish_weights()
            return await begun, await workers.engine.generate(request)

        version = workers.policy_version
        assert [reply.policy_version for reply in session.proxy.run(across_a_swap())] == [version, version + 1]


@pytest.mark.gpu
class TestOnCuda(Updates):
    """In bf16, with CUDA graphs. A replica that shares a GPU sleeps during updates, unless there is lag."""

    tolerance = 0.15

    @pytest.fixture(
        scope="class",
        params=[
            (1, [TIED]),
            (1, ["actor_rollout_ref.actor.fsdp_config.param_offload=true"]),
            (1, ["lora.rank=8", "lora.alpha=32"]),
            (1, ["actor_rollout_ref.rollout.weight_transfer=files", "trainer.max_lag=1"]),
            (2, ["trainer.n_gpus_per_node=2", "actor_rollout_ref.rollout.tensor_model_parallel_size=2"]),
            (2, ["actor_rollout_ref.rollout.replicas=1"]),
        ],
        ids=["ipc", "ipc-offload", "lora", "files", "tensor-parallel", "nccl"],
    )
    @classmethod
    def session(cls, request, tmp_path_factory):
        gpus, overrides = request.param
        if torch.cuda.device_count() < gpus:
            pytest.skip(f"needs {gpus} CUDA devices")
        with opened(tmp_path_factory.mktemp("run"), *IN_RAY, *ON_CUDA, *overrides) as own:
            yield own
