"""Workers as Ray actors, on a private cluster that lives as long as the run."""

import contextlib
import logging
import os
import pickle
import re
import signal
import sys
import warnings
from collections.abc import Iterator
from concurrent.futures import Future, InvalidStateError
from typing import Any

import psutil

from ragen.errors import RagenError, WorkerDied
from ragen.patches.allocator import keep_freed_memory
from ragen.patches.private_ray import loopback_only
from ragen.signals import stop_signals_to
from ragen.workers.hardware import Hardware
from ragen.workers.launcher import Host
from ragen.workers.watchdog import Watchdog

OBJECT_STORE_BYTES = 2 * 10**9
_PEER_IS_GONE = re.compile(r"(closed|reset) by peer|Broken pipe|ncclRemoteError|remote process exited")
"""What gloo and NCCL tell the survivors, sometimes before Ray has noticed the death."""


class RayLauncher:
    def __init__(self, hardware: Hardware, timeout_s: float | None = None) -> None:
        self._actors: list[Any] = []
        self._watchdog = Watchdog(timeout_s)
        self._others = set(psutil.Process().children())
        self._cluster: set[psutil.Process] | None = None
        # NCCL needs each rank to see its peers' GPUs, so ranks pick their own device.
        os.environ.setdefault("RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES", "1")
        if "ray" in sys.modules and sys.modules["ray"].is_initialized():
            raise RagenError(
                "Ray is already running in this process. Call ray.shutdown(), or use trainer.launcher=inline."
            )
        try:
            with _signals_held(), loopback_only(), warnings.catch_warnings(action="ignore"):
                self._start(hardware)
        except BaseException:
            self.close()
            raise

    def _start(self, hardware: Hardware) -> None:
        import ray

        gpus = int(hardware.device == "cuda")
        ray.init(
            address="local",
            num_cpus=hardware.ranks,  # Ray starts an idle process for each CPU that it is told of
            num_gpus=gpus * hardware.ranks,
            object_store_memory=min(OBJECT_STORE_BYTES, psutil.virtual_memory().available // 10),
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
        )
        self._cluster = set(psutil.Process().children()) - self._others
        # Ray would keep a record of every call for its dashboard, and so grow for as long as the run lasts.
        actor_class = ray.remote(num_cpus=1, num_gpus=gpus, enable_task_events=False)(_PicklingHost)
        self._actors = [actor_class.remote(hardware) for _ in range(hardware.ranks)]

    def submit(self, rank: int, method: str, *arguments: Any) -> Future[Any]:
        result: Future[Any] = Future()
        result.set_running_or_notify_cancel()

        def deliver(call: Future[bytes]) -> None:
            with contextlib.suppress(InvalidStateError):  # the watchdog has given up on it
                if error := call.exception():
                    result.set_exception(_explain(error, rank))
                else:
                    result.set_result(pickle.loads(call.result()))

        self._watchdog.watch(result, rank)
        self._actors[rank].call.remote(pickle.dumps((method, *arguments))).future().add_done_callback(deliver)
        return result

    def close(self) -> None:
        """Stop the cluster, and wait until each of its processes has gone."""
        import ray

        roots = self._cluster if self._cluster is not None else set(psutil.Process().children()) - self._others
        processes = list(roots)
        for root in roots:
            with contextlib.suppress(psutil.NoSuchProcess):
                processes += root.children(recursive=True)
        self._actors = []
        self._watchdog.close()
        try:
            ray.shutdown()
        finally:
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(processes, timeout=2)


class _PicklingHost:
    """Calls travel as plain pickles. Ray's own format is slow for many small arrays, and makes them read-only."""

    def __init__(self, hardware: Hardware) -> None:
        if hardware.device == "cpu":
            keep_freed_memory()
        self._host = Host()

    def call(self, request: bytes) -> bytes:
        return pickle.dumps(self._host.call(*pickle.loads(request)))


@contextlib.contextmanager
def _signals_held() -> Iterator[None]:
    """Deliver SIGINT and SIGTERM after the block, to the handlers from before it.

    A starting Ray can swallow an interrupt, and replaces the SIGTERM handler with one that skips our clean-up.
    """
    held: list[int] = []
    with stop_signals_to(lambda received, _: held.append(received)):
        yield
    if held:
        signal.raise_signal(held[0])


def _explain(error: BaseException, rank: int) -> BaseException:
    from ray.exceptions import OutOfMemoryError, RayActorError, RayTaskError

    less_memory = "lower micro_token_budget or actor_rollout_ref.rollout.kv_cache_gb"
    if isinstance(error, RayTaskError) and isinstance(error.cause, RagenError):
        return error.cause
    if isinstance(error, OutOfMemoryError):
        return RagenError(
            f"Ray stopped worker {rank} because the machine ran out of memory. Free some, or {less_memory}."
        )
    if isinstance(error, RayActorError) or _PEER_IS_GONE.search(str(error)):
        who = f"Worker {rank}" if isinstance(error, RayActorError) else f"A peer of worker {rank}"
        return WorkerDied(
            f"{who} died. The usual cause is too little memory: {less_memory}. "
            "With trainer.launcher=inline, a worker's own output is shown."
        )
    return error
