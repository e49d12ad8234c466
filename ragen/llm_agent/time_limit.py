"""Runs a user's code for a limited time, and stops it when that is up."""

import ctypes
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future, wait
from pathlib import Path
from types import FrameType
from typing import TypeVar

Result = TypeVar("Result")


class TimedOut(BaseException):
    """Not an `Exception`, so that the code that hangs does not catch it and go on."""


def call_within(seconds: float | None, function: Callable[[], Result]) -> Result:
    """Raises `TimedOut`, whose text is the file and line that `function` had reached."""
    if seconds is None:
        return function()
    if hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread():
        return _with_alarm(seconds, function)
    return in_thread(seconds, function)


def _with_alarm(seconds: float, function: Callable[[], Result]) -> Result:
    """Costs microseconds, and keeps the call in the caller's thread."""
    previous = signal.signal(signal.SIGALRM, _ring)
    theirs = signal.setitimer(signal.ITIMER_REAL, seconds, seconds)
    try:
        return function()
    finally:
        signal.setitimer(signal.ITIMER_REAL, *theirs)
        signal.signal(signal.SIGALRM, previous or signal.SIG_DFL)


def _ring(number: int, frame: FrameType | None) -> None:
    raise TimedOut(_place(frame))


def in_thread(seconds: float | None, function: Callable[[], Result]) -> Result:
    """A thread that is stuck in a system call is left behind. As a daemon, it cannot keep the process alive."""
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    if not wait([outcome], seconds).done:
        place = _place(sys._current_frames().get(thread.ident or 0))
        # Otherwise a busy loop would hold on to the interpreter for the rest of the run.
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(TimedOut))
        raise TimedOut(place)
    return outcome.result()


def _place(frame: FrameType | None) -> str:
    [last] = traceback.extract_stack(frame, limit=1)
    return f"{Path(last.filename).name}:{last.lineno}"
