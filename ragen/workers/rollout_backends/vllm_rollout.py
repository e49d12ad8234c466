"""The `vllm` backend: vLLM replicas in Ray actors, on the workers' GPUs or on GPUs of their own."""

import asyncio
import contextlib
import logging
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from ragen.engine.vllm.adapters import ignored_adapter, kind_of
from ragen.engine.vllm.arguments import engine_arguments, largest_rank, sleeps
from ragen.engine.vllm.arrival import Receipt
from ragen.engine.vllm.replica import Replica
from ragen.engine.vllm.spans import Adapter, SampledToken, Span
from ragen.errors import RagenError, WorkerDied
from ragen.workers.cluster.launcher import Watchdog
from ragen.workers.hardware import counted
from ragen.workers.rollout_backends import BackendContext
from ragen.workers.rollout_backends.torch_rollout import engine_in_workers
from ragen.workers.rollout_backends.vllm_base import VllmBackend
from ragen.workers.weight_transfer import Receiver, Transfer

log = logging.getLogger(__name__)

CLOSING_S = 20
_WEIGHTS, _CACHE = "weights", "kv_cache"


class VllmReplicaBackend(VllmBackend["ReplicaHandle"]):
    def __init__(self, context: BackendContext) -> None:
        config, cluster, training = context.config, context.cluster, context.training
        assert cluster is not None
        rollout, self._hardware = config.actor_rollout_ref.rollout, cluster.hardware
        self._on_gpu = self._hardware.device == "cuda"
        self._size = rollout.tensor_model_parallel_size
        self._shares_gpus = rollout.replicas is None
        self._sleeps = self._on_gpu and training and sleeps(config)
        self._asleep: list[str] = []
        self._waking = threading.Lock()  # a check asks every replica at once, each from a thread of its own
        if self._shares_gpus:
            places = [cluster.beside_worker(rank) for rank in range(0, self._hardware.ranks, self._size)]
        else:
            places = [cluster.replica(number) for number in range(rollout.replicas or 0)]
        self._watchdog = Watchdog(config.trainer.worker_timeout_s)
        cluster.loss.add_done_callback(lambda loss: self._watchdog.give_up(loss.result()))
        replicas = [ReplicaHandle(number, place, self._watchdog, self._wake) for number, place in enumerate(places)]
        super().__init__(config, replicas, context.call_all, engine_in_workers(context), training)

    def start(self) -> None:
        """vLLM sizes its cache by the memory that is free, so it starts only once the workers have loaded."""
        rollout = self.config.actor_rollout_ref.rollout
        trains_adapter = self.training and self.config.actor_rollout_ref.model.lora_rank > 0
        rank = self.call_all("publisher.adapter_rank")[0] if trains_adapter else 0
        arguments = engine_arguments(self.config, self._hardware.dtype, self._on_gpu, self.training, rank)
        if not self.training:  # the policy has no adapter then, and on a CPU cannot share a batch with any
            self.largest_rank = largest_rank(arguments) if self._on_gpu else 0
        elif trains_adapter:
            self.largest_rank = largest_rank(arguments)
        elif self._on_gpu and rollout.weight_transfer != "files":
            receivers = tuple(Receiver(replica.actor, self._size) for replica in self.instances)
            self.transfer = Transfer("ipc" if self._shares_gpus else "nccl", receivers)
            arguments["weight_transfer_config"] = {"backend": self.transfer.backend}
        model = self.call_all("publisher.export_start_model", self.folder / "start")[0]
        gpus = self.call_all("gpu_name") if self._on_gpu and self._shares_gpus else []
        log.info("Starting %s.", counted(len(self.instances), "vLLM replica"))
        self.on_all(lambda replica: replica.call("start", model, arguments, self._environment(replica, gpus)))
        self._find_layout(model)
        if self.training:
            self.publish(0)  # so that a path that does not work fails now, and not after the first update

    def publish(self, version: int) -> None:
        self._wake(_WEIGHTS)  # the cache stays away until the next rollout, and leaves room for the transfer
        super().publish(version)

    def release_engine_memory(self) -> None:
        if self._sleeps and _WEIGHTS not in self._asleep:
            self.on_all(lambda replica: replica.call("sleep"))
            self._asleep = [_WEIGHTS, _CACHE]

    def close(self) -> None:
        super().close()
        self._watchdog.close()

    def _check_version(self, adapter: Adapter) -> None:
        """A replica has said which modules it applies. Sampling from it now would wake its cache too early."""

    def _load_adapter(self, folder: str) -> Adapter:
        self._wake(_WEIGHTS)
        return super()._load_adapter(folder)

    def _wake(self, only: str | None = None) -> None:
        with self._waking:
            if parts := [part for part in self._asleep if only in (None, part)]:
                self.call_all("release_memory")
                self.on_all(lambda replica: replica.call("wake", parts))
                self._asleep = [part for part in self._asleep if part not in parts]

    def _environment(self, replica: "ReplicaHandle", workers_gpus: list[str]) -> dict[str, str]:
        if not self._on_gpu:  # vLLM would pin every replica to the same cores, and start one more process for each
            threads = {"OMP_NUM_THREADS": str(self._hardware.threads), "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
            return threads | {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "CUDA_VISIBLE_DEVICES": ""}
        first = replica.number * self._size
        gpus = workers_gpus[first : first + self._size] or replica.call("own_gpus")
        environment = {"CUDA_VISIBLE_DEVICES": ",".join(gpus)}
        if self.config.trainer.ray_address is None:
            environment["NCCL_SOCKET_IFNAME"] = os.environ.get("NCCL_SOCKET_IFNAME", "lo")
        if self.transfer is not None and self.transfer.backend == "ipc":
            # CUDA's handles are pickles. They pass only between vLLM's own processes, over Unix sockets.
            environment["VLLM_ALLOW_INSECURE_SERIALIZATION"] = "1"
        return environment


class ReplicaHandle:
    """The driver's end of one replica."""

    def __init__(self, number: int, place: dict[str, Any], watchdog: Watchdog, wake: Callable[[], None]) -> None:
        import ray  # not earlier: the memory plan imports this module before Ray's environment variables are set

        self.number = number
        self.name = f"vLLM replica {number}"
        self._watchdog = watchdog
        self._wake = wake
        # vLLM queues requests itself. Ray's own limit would keep a call to load weights waiting behind them.
        self.actor = ray.remote(enable_task_events=False)(Replica).options(**place, max_concurrency=2**16).remote()

    async def sample(self, span: Span) -> list[SampledToken]:
        self._wake()
        return await asyncio.wrap_future(self._submit("sample", span))

    def ask(self, span: Span) -> list[SampledToken]:
        self._wake()
        return self.call("sample", span)

    def receipts(self) -> list[Receipt]:
        return self.call("receipts")

    def load_weights(self, folder: str) -> None:
        self.call("load_weights", folder)

    def load_adapter(self, adapter: Adapter) -> None:
        if ignored := self.call("load_adapter", adapter):
            raise ignored_adapter(self.name, sorted(set(map(kind_of, ignored))))

    def unload_adapter(self, adapter: Adapter) -> None:
        self.call("unload_adapter", adapter)

    def call(self, method: str, *arguments: Any) -> Any:
        return self._submit(method, *arguments).result()

    def close(self) -> None:
        """vLLM has processes of its own, which killing the actor could leave behind."""
        with contextlib.suppress(RagenError, TimeoutError):
            self._submit("close").result(CLOSING_S)

    def _submit(self, method: str, *arguments: Any) -> Future[Any]:
        sent = getattr(self.actor, method).remote(*arguments).future()
        return self._watchdog.follow(sent, self.name, self._explain)

    def _explain(self, error: BaseException) -> BaseException:
        from ray.exceptions import RayTaskError

        if not isinstance(error, RayTaskError):
            return WorkerDied(f"{self.name} died. The usual causes are too little memory and a lost node.")
        if isinstance(error.cause, RagenError):
            return error.cause
        cause = type(error.cause).__name__
        kind = WorkerDied if cause == "EngineDeadError" else RagenError
        return kind(f"{self.name} failed with {cause}: {str(error.cause)[:600]}")


build = VllmReplicaBackend
