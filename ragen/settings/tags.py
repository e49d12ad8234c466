"""Looks up environment tags."""

from collections.abc import Mapping
from typing import TypeVar

from ragen.errors import ConfigError, suggest

Entry = TypeVar("Entry")

_REFUSED = {"VisualSimpleSokoban": "Observations are text, not images. Use SimpleSokoban, which has the same levels."}


def find_tag(tag: str, entries: Mapping[str, Entry]) -> Entry:
    """The entry of `tag`, or an error that offers the nearest tag."""
    if tag not in entries:
        raise ConfigError(f"Unknown environment tag '{tag}'. {_REFUSED.get(tag) or suggest(tag, entries)}")
    return entries[tag]
