"""Workers as Ray actors."""

import pickle
import re
from concurrent.futures import Future
from typing import Any

from ragen.errors import RagenError, WorkerDied
from ragen.patches.allocator import keep_freed_memory
from ragen.settings.schema import Config
from ragen.workers.cluster.cluster import Cluster
from ragen.workers.cluster.watchdog import Watchdog
from ragen.workers.hardware import Hardware
from ragen.workers.launcher import WorkerHost

_PEER_IS_GONE = re.compile(r"(closed|reset) by peer|Broken pipe|No route to host|ncclRemoteError|remote process exited")
"""What gloo and NCCL tell the survivors, sometimes before Ray has noticed the death."""


class RayLauncher:
    def __init__(self, config: Config, hardware: Hardware, cluster: Cluster) -> None:
        import ray

        self._watchdog = Watchdog(config.trainer.worker_timeout_s)
        cluster.loss.add_done_callback(lambda loss: self._watchdog.give_up(loss.result()))
        self._cluster = cluster
        self._unanswered: dict[Future[Any], Any] = {}
        self._is_remote = config.trainer.ray_address is not None
        # Ray would keep a record of every call for its dashboard, and so grow for as long as the run lasts.
        options: dict[str, Any] = {"enable_task_events": False}
        self._decodes_apart = config.trainer.max_lag > 0
        if self._decodes_apart:  # in a thread of its own, so that rollouts go on during an update
            options["concurrency_groups"] = {"decoding": 1}
        actor_class = ray.remote(**options)(_PicklingHost)
        self._actors = [actor_class.options(**cluster.worker(rank)).remote(hardware) for rank in range(hardware.ranks)]

    def start(self, config: Config, hardware: Hardware, training: bool) -> list[Future[Any]]:
        rendezvous = self._cluster.prepare_ranks(config, training)
        return [
            self.submit(rank, "start", config, hardware, training, rank, rendezvous) for rank in range(hardware.ranks)
        ]

    def submit(self, rank: int, method: str, *arguments: Any) -> Future[Any]:
        call = self._actors[rank].call
        if method == "generate" and self._decodes_apart:
            call = call.options(concurrency_group="decoding")
        sent = call.remote(pickle.dumps((method, *arguments)))
        answer = self._watchdog.follow(
            sent.future(), f"Worker {rank}", lambda error: _explain(error, rank, self._is_remote), pickle.loads
        )
        self._unanswered[answer] = sent
        answer.add_done_callback(self._unanswered.pop)
        return answer

    def cancel(self, call: Future[Any]) -> None:
        import ray

        if self._actors and (sent := self._unanswered.get(call)) is not None:
            ray.cancel(sent, recursive=False)

    def close(self) -> None:
        self._actors = []
        self._watchdog.close()


class _PicklingHost:
    """Calls travel as plain pickles. Ray's own format is slow for many small arrays, and makes them read-only."""

    def __init__(self, hardware: Hardware) -> None:
        if hardware.device == "cpu":
            keep_freed_memory()
        self._host = WorkerHost()

    def call(self, request: bytes) -> bytes:
        import ray

        method, *arguments = pickle.loads(request)
        if method == "generate":  # `ray.cancel` only sets a flag, which the call has to look at
            arguments.append(ray.get_runtime_context().is_canceled)
        return pickle.dumps(self._host.call(method, *arguments))


def _explain(error: BaseException, rank: int, is_remote: bool = False) -> BaseException:
    from ray.exceptions import OutOfMemoryError, RayActorError, RayTaskError

    less_memory = "have the plan count on less with trainer.memory_gb"
    if isinstance(error, RayTaskError) and isinstance(error.cause, RagenError):
        return error.cause
    if isinstance(error, OutOfMemoryError):
        return RagenError(
            f"Ray stopped worker {rank} because the machine ran out of memory. Free some, or {less_memory}."
        )
    if isinstance(error, RayActorError) or _PEER_IS_GONE.search(str(error)):
        who = f"Worker {rank}" if isinstance(error, RayActorError) else f"A peer of worker {rank}"
        if is_remote:
            return WorkerDied(f"{who} died. Its node may be gone. If not, it may have lacked memory: {less_memory}.")
        return WorkerDied(
            f"{who} died. The usual cause is too little memory: {less_memory}. "
            "With trainer.launcher=inline, a worker's own output is shown."
        )
    return error
