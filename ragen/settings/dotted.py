"""A config as dotted keys."""

from collections.abc import Iterator, Mapping
from typing import Any


def dotted(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Keys that are null count as absent.

    >>> dict(dotted({"a": {"b": 1, "c": None}, "d": [2]}))
    {'a.b': 1, 'd': [2]}
    """
    for name, value in section.items():
        if isinstance(value, Mapping):
            yield from dotted(value, f"{prefix}{name}.")
        elif value is not None:
            yield f"{prefix}{name}", value
