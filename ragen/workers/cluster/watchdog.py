"""Fails the calls that a worker never answers, so that a frozen process cannot hang a run."""

import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from typing import Any

from ragen.errors import WorkerDied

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
