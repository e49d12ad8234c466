"""Where workers live. A launcher starts one for each rank and carries calls to it."""

import contextlib
import gc
import time
from concurrent.futures import Future
from operator import attrgetter
from typing import Any, Protocol

from ragen.errors import RagenError, is_out_of_memory
from ragen.settings.schema import Config
from ragen.workers.hardware import Hardware
from ragen.workers.meeting import meeting_in_file

_SMALLER_MODEL = "holding its models. Raise trainer.n_gpus_per_node, set lora.rank, or choose a smaller model."
_TO_SAVE_MEMORY = {
    "generate": (
        "while sampling. Lower actor_rollout_ref.rollout.kv_cache_gb, max_num_seqs or max_num_batched_tokens; "
        "with other players, also max_loras."
    ),
    "score": "while scoring. Lower micro_token_budget.",
    "update": "in an update. Lower micro_token_budget, or turn on the model's enable_gradient_checkpointing.",
}


class Launcher(Protocol):
    def start(self, config: Config, hardware: Hardware, training: bool) -> list[Future[Any]]:
        """Have each rank build its worker."""

    def submit(self, rank: int, method: str, *arguments: Any) -> Future[Any]:
        """Call a method of one rank's `Host`. A rank runs its calls in order."""

    def close(self) -> None: ...


class Host:
    """Holds a worker. It imports nothing heavy itself, so the driver can go on while the models load."""

    _worker: Any = None
    _busy_seconds = 0.0

    def call(self, method: str, *arguments: Any) -> Any:
        started = time.perf_counter()
        try:
            return self._call(method, *arguments)
        except Exception as error:
            if is_out_of_memory(error):
                raise RagenError(f"A worker ran out of memory {_TO_SAVE_MEMORY.get(method, _SMALLER_MODEL)}") from error
            raise
        finally:
            self._busy_seconds += time.perf_counter() - started

    def _call(self, method: str, *arguments: Any) -> Any:
        if method == "busy_seconds":
            return self._busy_seconds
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
        self._host = Host()
        self._started = False
        self._held = contextlib.ExitStack()

    def start(self, config: Config, hardware: Hardware, training: bool) -> list[Future[Any]]:
        return [self.submit(0, "start", config, hardware, training, 0, self._held.enter_context(meeting_in_file()))]

    def submit(self, rank: int, method: str, *arguments: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._started &= method != "start"
        future.set_result(self._host.call(method, *arguments))
        self._started = True
        return future

    def close(self) -> None:
        if self._started:
            self._host.call("close")
        self._host, self._started = Host(), False
        self._held.close()
