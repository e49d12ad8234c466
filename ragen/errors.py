"""Errors that users can fix. The commands print them as one short message, with no traceback."""

import difflib
import traceback
from collections.abc import Iterable
from pathlib import Path


class RagenError(Exception):
    """Something is wrong outside RAGEN. The message names the cause and the fix."""


class ConfigError(RagenError, ValueError):
    """A setting is unknown, out of range, or at odds with another."""


class DataError(RagenError, ValueError):
    """A user's file is missing or cannot be read."""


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
