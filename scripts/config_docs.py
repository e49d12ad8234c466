"""Writes docs/configuration.md from the schema and the base preset: `python scripts/config_docs.py`."""

import functools
import itertools
import json
import typing
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic.fields import FieldInfo

from ragen import load_config
from ragen.settings import original_keys
from ragen.settings.schema.agent import TagConfig
from ragen.settings.validation import schema_keys

PAGE = Path(__file__).parent.parent / "docs" / "configuration.md"
LONGEST_DEFAULT = 40
INTRODUCTION = """\
This page lists every config key, with its default in the `base` preset. A key's full name is its section's heading, a
dot, and the name in the table, so you set the first key of `lora` as `lora.rank=16`. [Running](running.md#presets)
explains presets and overrides. [Concepts](concepts.md) defines the words, and "the plan" is the
[memory plan](memory.md).

`python scripts/config_docs.py` writes this page from the schema in `ragen/settings/schema`."""
TAG_INTRODUCTION = "Each [environment tag](environments.md) has these keys."
ORIGINAL_INTRODUCTION = "These keys of the [original RAGEN](migrating.md) are renamed, fixed at one value, or refused."


def render() -> str:
    base = load_config("base").model_dump()
    parts = ["# Configuration", INTRODUCTION]
    keys = sorted(((key, field) for key, field in schema_keys() if key != "custom_envs"), key=lambda k: "." in k[0])
    for section, members in itertools.groupby(keys, key=lambda item: _section(item[0])):
        rows = (
            _row(key.removeprefix(f"{section}."), functools.reduce(dict.get, key.split("."), base), field)
            for key, field in members
        )
        parts += [f"## {section or 'Top level'}", _table(("Key", "Default", "Meaning"), rows)]
    tag_rows = (_row(key, field.default, field) for key, field in schema_keys(TagConfig))
    parts += ["## custom_envs.TAG", TAG_INTRODUCTION, _table(("Key", "Default", "Meaning"), tag_rows)]
    parts += ["## Keys of the original", ORIGINAL_INTRODUCTION, _table(("Key", "Here"), _legacy_rows())]
    return "\n\n".join(parts) + "\n"


def _section(key: str) -> str:
    *parents, _ = key.split(".")
    return ".".join(parents[: 2 if key.startswith("actor_rollout_ref") else 1])


def _row(key: str, default: Any, field: FieldInfo) -> tuple[str, str, str]:
    meaning = field.description or ""
    if typing.get_origin(field.annotation) is typing.Literal:
        meaning += f" One of {', '.join(map(_code, typing.get_args(field.annotation)))}."
    if limit := next((rule.le for rule in field.metadata if getattr(rule, "le", 0) > 1), None):
        meaning += f" At most {limit:,}."
    if field.is_required() and default is field.default:
        return f"`{key}`", "required", meaning
    return f"`{key}`", _code(default) if len(_code(default)) <= LONGEST_DEFAULT else "see `base.yaml`", meaning


def _legacy_rows() -> Iterator[tuple[str, str]]:
    yield from ((f"`{key}`", f"Sets `{ours}`.") for key, ours in original_keys.ALIASES.items())
    yield from ((f"`{key}`", f"Only {_code(only)}. {why}") for key, (only, why) in original_keys.FIXED.items())
    yield from ((f"`{key}`", f"Refused. {advice}") for key, advice in original_keys.REFUSED.items())


def _code(value: Any) -> str:
    is_one_line = isinstance(value, str) and value and value.isprintable()  # a line break would end the table
    return f"`{value if is_one_line else json.dumps(value)}`"


def _table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
