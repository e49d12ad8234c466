"""Exit handling: a mistake or a signal ends a command with one short message, and a status that says which."""

import contextlib
import io
import logging
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from types import FrameType

from ragen.credentials import redact
from ragen.errors import Interrupted, RagenError
from ragen.patches.joined_ray import exiting_safely

ERROR_PREFIX = "error: "


@contextlib.contextmanager
def short_errors() -> Iterator[None]:
    """Exit with status 1 and no traceback on a `RagenError`, and with 128 plus the signal's number on a signal."""
    # SIGTERM unwinds like Ctrl-C, so that workers are stopped on the way out.
    signal.signal(signal.SIGTERM, _interrupt)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal's encoding may lack a character that a user wrote
        sys.stdout.reconfigure(errors="backslashreplace")
    with exiting_safely():
        try:
            yield
        except RagenError as error:
            report_error(error)
            sys.exit(1)
        except KeyboardInterrupt as stop:
            _hush_unfinished_work()
            print("\nInterrupted.", file=sys.stderr)
            sys.exit(128 + (stop.signal_number if isinstance(stop, Interrupted) else signal.SIGINT))


def report_error(error: RagenError | str) -> None:
    print(f"{ERROR_PREFIX}{redact(str(error))}", file=sys.stderr)


def _hush_unfinished_work() -> None:
    """A signal can land anywhere, and the objects and coroutines that it leaves half made complain at exit."""
    sys.unraisablehook = lambda _: None
    warnings.simplefilter("ignore")
    logging.getLogger("asyncio").disabled = True


def _interrupt(number: int, frame: object) -> None:
    raise Interrupted(number)


@contextlib.contextmanager
def stop_signals_to(handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    """Send SIGINT and SIGTERM to `handler` for a while. Only the main thread gets signals; elsewhere this is idle."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, handler) or signal.SIG_DFL)
        yield
