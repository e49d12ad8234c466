"""The Ray cluster of a run, and where on it each actor goes."""

import contextlib
import logging
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import psutil

from ragen.errors import RagenError
from ragen.patches.private_ray import loopback_only
from ragen.settings.schema import Config
from ragen.signals import stop_signals_to
from ragen.workers.hardware import Hardware

OBJECT_STORE_BYTES = 2 * 10**9


class Cluster:
    """The methods that name a kind of actor give the Ray options that place it."""

    def __init__(self, config: Config, hardware: Hardware) -> None:
        self.hardware = hardware
        self._rollout = config.actor_rollout_ref.rollout
        self._gpus = int(hardware.device == "cuda")
        self._others = set(psutil.Process().children())
        self._roots: set[psutil.Process] | None = None
        # NCCL needs each rank to see its peers' GPUs, so ranks pick their own device.
        os.environ.setdefault("RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES", "1")
        if "ray" in sys.modules and sys.modules["ray"].is_initialized():
            raise RagenError(
                "Ray is already running in this process. Call ray.shutdown(), or use trainer.launcher=inline."
            )
        try:
            with _signals_held(), loopback_only(), warnings.catch_warnings(action="ignore"):
                self._start()
        except BaseException:
            self.close()
            raise

    def worker(self, rank: int) -> dict[str, Any]:
        return {"num_cpus": 1, "num_gpus": self._gpus}

    def beside_worker(self, rank: int) -> dict[str, Any]:
        """On that worker's node, holding no resources: it shares the worker's GPU."""
        return {"num_cpus": 0}

    def replica(self, number: int) -> dict[str, Any]:
        """One of `rollout.replicas`, with `tensor_model_parallel_size` GPUs of its own on one node."""
        return {"num_cpus": 0, "num_gpus": self._gpus * self._rollout.tensor_model_parallel_size}

    def close(self) -> None:
        """Stop the cluster, and wait until each of its processes has gone."""
        import ray

        roots = self._roots if self._roots is not None else set(psutil.Process().children()) - self._others
        processes = list(roots)
        for root in roots:
            with contextlib.suppress(psutil.NoSuchProcess):
                processes += root.children(recursive=True)
        try:
            ray.shutdown()
        finally:
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(processes, timeout=2)

    def _start(self) -> None:
        import ray

        hardware, rollout = self.hardware, self._rollout
        ray.init(
            address="local",
            num_cpus=max(1, hardware.ranks),  # Ray starts an idle process for each CPU that it is told of
            num_gpus=self._gpus * (hardware.ranks + (rollout.replicas or 0) * rollout.tensor_model_parallel_size),
            object_store_memory=min(OBJECT_STORE_BYTES, psutil.virtual_memory().available // 10),
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
        )
        self._roots = set(psutil.Process().children()) - self._others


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
