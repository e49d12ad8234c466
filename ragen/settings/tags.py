"""Looks up environment tags."""

from collections.abc import Mapping
from typing import TypeVar

from ragen.errors import ConfigError, nearest, suggest

Entry = TypeVar("Entry")

_REFUSED = {"VisualSimpleSokoban": "Observations are text, not images. Use SimpleSokoban, which has the same levels."}
_OWN = "For a tag of your own, define it under custom_envs in a YAML file, and pass that as --config-name."


def find_tag(tag: str, entries: Mapping[str, Entry]) -> Entry:
    """The entry of `tag`, or an error that offers the nearest tag."""
    if tag not in entries:
        advice = _REFUSED.get(tag) or suggest(tag, entries)
        own = "" if tag in _REFUSED or nearest(tag, entries) else f" {_OWN}"
        raise ConfigError(f"Unknown environment tag '{tag}'. {advice}{own}")
    return entries[tag]
