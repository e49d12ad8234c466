"""A config as dotted keys."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

Key = tuple[str, ...]
_OPEN_SECTIONS = ("env_config", "options", "engine_kwargs", "tools", "parsers")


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


def leaves(value: Any, key: Key = ()) -> Iterator[tuple[Key, Any]]:
    """Every single value, in lists too.

    >>> list(leaves({"a": {"b": [7]}}))
    [(('a', 'b', '0'), 7)]
    """
    if not isinstance(value, Mapping | list):
        yield key, value
        return
    for name, item in value.items() if isinstance(value, Mapping) else enumerate(value):
        yield from leaves(item, (*key, str(name)))


def map_leaves(value: Any, change: Callable[[Key, Any], Any], key: Key = ()) -> Any:
    if isinstance(value, Mapping):
        return {name: map_leaves(item, change, (*key, str(name))) for name, item in value.items()}
    if isinstance(value, list):
        return [map_leaves(item, change, (*key, str(index))) for index, item in enumerate(value)]
    return change(key, value)


def own_part(key: Key) -> Key:
    """The end of `key` below a section that takes any key, such as `env_config`. It is empty for a schema key."""
    return next((key[at + 1 :] for at, name in enumerate(key) if name in _OPEN_SECTIONS), ())
