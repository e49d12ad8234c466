"""Errors that users can fix. The commands print them as one short message, with no traceback."""

import difflib
import errno
import os
import traceback
from collections.abc import Iterable
from pathlib import Path


class RagenError(Exception):
    """Something is wrong outside RAGEN. The message names the cause and the fix."""


class ConfigError(RagenError, ValueError):
    """A setting is unknown, out of range, or at odds with another."""


class DataError(RagenError, ValueError):
    """A user's file is missing or cannot be read."""


class WorkerDied(RagenError):
    """A worker's process is gone or has stopped answering. Training can start it again."""


class PassTooLarge(RagenError):
    """A pass ran out of memory, and left its worker as it was, so the work can be repeated in smaller passes."""


class ClusterError(RagenError):
    """A Ray cluster cannot be reached, or cannot give a run what it needs."""


class Interrupted(KeyboardInterrupt):
    """SIGINT or SIGTERM has asked the command to stop."""

    def __init__(self, signal_number: int) -> None:
        super().__init__()
        self.signal_number = signal_number


def nearest(word: str, known: Iterable[str]) -> str | None:
    """The known name that `word` most likely misspells, ignoring case."""
    by_lower = {name.lower(): name for name in known}
    matches = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return by_lower[matches[0]] if matches else None


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or all of them when none is near."""
    names = sorted(known)
    match = nearest(word, names)
    return f"Did you mean '{match}'?" if match else f"Choose from: {', '.join(names)}."


def describe_fault(error: BaseException) -> str:
    """One line for an exception in a user's code, with where it was raised."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({Path(frame.filename).name}:{frame.lineno})"


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether `error`, or what caused it, is a failed allocation. PyTorch has a type for that only on GPUs."""
    if error is None:
        return False
    words = ("out of memory", "can't allocate memory", "cannot allocate memory", "not enough memory", "bad_alloc")
    said = isinstance(error, RuntimeError | OSError) and any(phrase in str(error).lower() for phrase in words)
    return said or isinstance(error, MemoryError) or is_out_of_memory(error.__cause__)


def is_disk_full(error: BaseException) -> bool:
    """It reads the message, because the libraries that write weights and tokenizers drop the errno."""
    return any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))
