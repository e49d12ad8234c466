"""Where workers live. A launcher starts one for each rank and carries calls to it."""

import contextlib
import gc
import time
from concurrent.futures import Future
from operator import attrgetter
from typing import Any, Protocol

from ragen.errors import RagenError, is_out_of_memory
from ragen.settings.schema import Config
from ragen.workers.cluster.rendezvous import file_rendezvous
from ragen.workers.hardware import Hardware, memory_here

_PHASES = {"generate": "while sampling", "score": "while scoring", "update": "in an update"}
TO_SAVE_MEMORY = (
    "Close other programs that use it, or have the plan count on less with trainer.memory_gb. "
    "`ragen plan` shows where the memory goes."
)


class Launcher(Protocol):
    def start(self, config: Config, hardware: Hardware, training: bool) -> list[Future[Any]]:
        """Have each rank build its worker."""

    def submit(self, rank: int, method: str, *arguments: Any) -> Future[Any]:
        """Call a method of one rank's `WorkerHost`. A rank runs its calls in order."""

    def cancel(self, call: Future[Any]) -> None:
        """Have a call of `generate` end as soon as it can. Its result is not to be used."""

    def close(self) -> None: ...


class WorkerHost:
    """Builds a rank's `Worker`, and calls its methods by name. Only `start` imports the model libraries."""

    _worker: Any = None
    _busy_seconds = 0.0

    def call(self, method: str, *arguments: Any) -> Any:
        started = time.perf_counter()
        try:
            return self._call(method, *arguments)
        except Exception as error:
            if is_out_of_memory(error):
                phase = _PHASES.get(method, "holding its models")
                raise RagenError(f"A worker ran out of memory {phase}. {TO_SAVE_MEMORY}") from error
            raise
        finally:
            self._busy_seconds += time.perf_counter() - started

    def _call(self, method: str, *arguments: Any) -> Any:
        if method == "busy_seconds":
            return self._busy_seconds
        if method == "memory":
            return memory_here(*arguments)
        if method != "start":
            return attrgetter(method)(self._worker)(*arguments)
        from ragen.workers.fsdp_workers import Worker

        if self._worker is not None:  # an earlier model makes room first
            self._worker = None
            gc.collect()
        self._worker = Worker(*arguments)
        return self._worker.flat_reasons()


class InlineLauncher:
    """One worker in this process, where a debugger or a profiler can follow it."""

    def __init__(self) -> None:
        self._host = WorkerHost()
        self._started = False
        self._held = contextlib.ExitStack()

    def start(self, config: Config, hardware: Hardware, training: bool) -> list[Future[Any]]:
        return [self.submit(0, "start", config, hardware, training, 0, self._held.enter_context(file_rendezvous()))]

    def submit(self, rank: int, method: str, *arguments: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._started &= method != "start"
        future.set_result(self._host.call(method, *arguments))
        self._started = True
        return future

    def cancel(self, call: Future[Any]) -> None:
        """A call has ended by the time that `submit` returns, and a signal interrupts it directly."""

    def close(self) -> None:
        if self._started:
            self._host.call("close")
        self._host, self._started = WorkerHost(), False
        self._held.close()
