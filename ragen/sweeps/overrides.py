"""Writes a YAML mapping as the overrides that a user would type."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

_KEY = re.compile(r"[+~]*[A-Za-z_][\w.-]*")
_CHOICE = re.compile(r"\+?[\w/@-]+=(?!\{)")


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


def for_shell(key: str, text: str) -> str:
    """An override to paste into a command. Neither the shell, Hydra nor OmegaConf reads anything into `text`.

    >>> print(for_shell("model_path", "results/a-1/actor"))
    model_path=results/a-1/actor
    """
    if re.fullmatch(r"[\w.-]*/[\w./-]*", text, re.ASCII):
        return f"{key}={text}"
    plain = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
    return f"{key}={shlex.quote(QuotedString(plain, Quote.double).with_quotes())}"


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~").strip()


def last_of_each(overrides: Iterable[str]) -> list[str]:
    """Hydra refuses to add a config group twice, where a later choice should win as it does for any other key."""
    written = list(overrides)
    keys = [key_of(override) if _CHOICE.match(override) else None for override in written]
    return [override for at, override in enumerate(written) if keys[at] is None or keys[at] not in keys[at + 1 :]]


def _literal(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{_literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_literal, value)) + "]"
    if isinstance(value, bool | int | float):
        return str(value)
    return "null" if value is None else QuotedString(str(value), Quote.single).with_quotes()
