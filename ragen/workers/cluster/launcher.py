"""Workers as Ray actors, and a watchdog that fails unanswered calls, so that a frozen actor cannot hang a run."""

import contextlib
import pickle
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from typing import Any

from ragen.errors import RagenError, WorkerDied
from ragen.patches.allocator import keep_freed_memory
from ragen.settings.schema import Config
from ragen.workers.cluster.cluster import Cluster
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


TICK_S = 0.5


class Watchdog:
    """Times calls by counting its own ticks, so that time in which the whole run is suspended does not count."""

    def __init__(self, timeout_s: float | None) -> None:
        self._ticks = 0
        self._waiting: dict[Future[Any], tuple[str, int]] = {}
        self._error: BaseException | None = None
        self._closed = threading.Event()
        if timeout_s is not None:
            threading.Thread(target=self._poll, args=(timeout_s,), daemon=True).start()

    def watch(self, call: Future[Any], who: str) -> None:
        self._waiting[call] = who, self._ticks
        call.add_done_callback(self._waiting.pop)
        if self._error is not None:
            self.give_up(self._error)

    def follow(
        self,
        call: Future[Any],
        who: str,
        explain: Callable[[BaseException], BaseException],
        read: Callable[[Any], Any] = lambda value: value,
    ) -> Future[Any]:
        """A future for a Ray call, under the time limit. `read` converts its result, and `explain` its error."""
        result: Future[Any] = Future()
        result.set_running_or_notify_cancel()

        def deliver(_: Future[Any]) -> None:
            with contextlib.suppress(InvalidStateError):  # it has been given up on
                if error := call.exception():
                    result.set_exception(explain(error))
                else:
                    result.set_result(read(call.result()))

        self.watch(result, who)
        call.add_done_callback(deliver)
        return result

    def give_up(self, error: BaseException) -> None:
        """Fail every call with `error`: those that wait now, and all that come later."""
        self._error = error
        for call in self._waiting.copy():
            with contextlib.suppress(InvalidStateError):
                call.set_exception(error)

    def close(self) -> None:
        self._closed.set()

    def _poll(self, timeout_s: float) -> None:
        while not self._closed.wait(TICK_S):
            self._ticks += 1
            for call, (who, since) in self._waiting.copy().items():
                if (self._ticks - since) * TICK_S > timeout_s:
                    message = f"{who} gave no answer in {timeout_s:g} s."
                    with contextlib.suppress(InvalidStateError):  # it has just answered
                        call.set_exception(WorkerDied(f"{message} If it is only slow, raise trainer.worker_timeout_s."))
