"""Writes a YAML mapping as the overrides that a user would type."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

_KEY = re.compile(r"[+~]*[A-Za-z_][\w.-]*")


def as_overrides(mapping: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """Keys may be dotted, nested, or both.

    >>> list(as_overrides({"trainer": {"test_freq": 5}, "lora.rank": 8}))
    ['trainer.test_freq=5', 'lora.rank=8']
    """
    for name, value in mapping.items():
        if isinstance(value, Mapping) and value and all(isinstance(key, str) and _KEY.fullmatch(key) for key in value):
            yield from as_overrides(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}={_literal(value)}"


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~").strip()


def last_of_each(overrides: Iterable[str]) -> list[str]:
    """Hydra refuses a second `algorithm=NAME`, where a later override should win as it does for any other key."""
    written = list(overrides)
    presets = [override for override in written if re.match(r"\+?algorithm=(?!\{)", override)]
    return [override for override in written if override not in presets] + presets[-1:]


def _literal(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{_literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_literal, value)) + "]"
    if isinstance(value, bool | int | float):
        return str(value)
    return "null" if value is None else QuotedString(str(value), Quote.single).with_quotes()
