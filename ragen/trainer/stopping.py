"""Turns SIGINT and SIGTERM into a stop at a point where the run can be saved."""

import contextlib
import os
import signal
import time
from collections.abc import Iterator
from types import FrameType

from ragen.errors import Interrupted
from ragen.exit_handling import stop_signals_to

ECHO_S = 1.0
"""Wrappers pass signals on, so a second one this soon after the first is the same request."""


class StopRequest:
    """A signal waits for the next `interruptible` block. A second Ctrl-C waits for nothing."""

    def __init__(self) -> None:
        self._signal: int | None = None
        self._asked_at = 0.0
        self._is_interruptible = False

    def listening(self) -> contextlib.AbstractContextManager[None]:
        return stop_signals_to(self._receive)

    @contextlib.contextmanager
    def interruptible(self) -> Iterator[None]:
        """For work that changes no weights, and so can be dropped."""
        self._is_interruptible = True
        try:
            if self._signal is not None:
                raise Interrupted(self._signal)
            yield
        finally:
            self._is_interruptible = False

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if self._signal is None:
            self._signal, self._asked_at = number, time.monotonic()
            with contextlib.suppress(OSError):  # not `print`, which the signal may have interrupted
                os.write(2, b"\nStopping. The last whole step will be saved; press Ctrl-C again to quit without it.\n")
            if self._is_interruptible:
                raise Interrupted(number)
        elif number == signal.SIGINT and time.monotonic() - self._asked_at > ECHO_S:
            raise KeyboardInterrupt
