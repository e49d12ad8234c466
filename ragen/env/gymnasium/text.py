"""Translates between Gymnasium and text: terminal renderings and observations are written, and actions are read.

A rendering's colours carry information, so `plain_text` lists where each colour is.
"""

import numbers
import random
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from ragen.env.base import find_action
from ragen.env.config import require
from ragen.errors import ConfigError

_COLOURS = ("gray", "red", "green", "yellow", "blue", "magenta", "cyan", "white", "crimson")
_NAMES = {str(30 + number): colour for number, colour in enumerate(_COLOURS)}
_NAMES |= {str(40 + number): f"{colour} background" for number, colour in enumerate(_COLOURS)}
STYLES = {"bold", *_NAMES.values(), *(f"bold {name}" for name in _NAMES.values())}

_ESCAPE = re.compile(r"\x1b\[([0-9;?]*)([A-Za-z])|([^\x1b\n]+|\n)")


def plain_text(rendering: str, vocab: Mapping[str, str]) -> str:
    r"""The picture, then a line for each colour that says where it is.

    >>> print(plain_text("ab\nc\x1b[35md\x1b[0m", {"magenta": "goal"}))
    ab
    cd
    goal: 'd' at row 1, column 1
    """
    rows = [""]
    active: list[str] = []  # all that were set since the last reset: in Taxi, a later colour hides an earlier one
    places: dict[str, list[str]] = {}
    for codes, command, text in _ESCAPE.findall(rendering):
        if command == "m":
            active = [*active, _style(codes)] if codes.strip("0") else []
        elif text == "\n":
            rows.append("")  # a blank first line counts, as FrozenLake later writes the last move there
        elif text:
            shown = f"{text!r} at " if text.strip() else ""
            for style in active:
                places.setdefault(style, []).append(f"{shown}row {len(rows) - 1}, column {len(rows[-1])}")
            rows[-1] += text
    notes = sorted(f"{vocab.get(style, style)}: {'; '.join(spots)}" for style, spots in places.items())
    return "\n".join(["\n".join(rows).rstrip(), *notes])


def _style(codes: str) -> str:
    """The name that Gymnasium's `colorize` has for these codes."""
    parts = codes.split(";")
    names = ["bold"] * ("1" in parts) + [_NAMES.get(part) for part in parts if part != "1"]
    return f"style {codes}" if None in names else " ".join(filter(None, names))


MAX_LISTED = 100
"""More actions than this are given as a range."""

_INTEGER = r"-?[0-9]{1,18}"
_INTEGERS = re.compile(rf"[(\[]?{_INTEGER}(?:(?:, ?| ){_INTEGER})*[)\]]?")


def has_text_form(space: spaces.Space) -> bool:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return all(map(has_text_form, space.values() if isinstance(space, spaces.Dict) else space))
    return isinstance(space, spaces.Discrete | spaces.Text | spaces.MultiDiscrete | spaces.MultiBinary)


def write_value(value: Any, nested: bool = False) -> str:
    """A Dict takes a line for each entry. Inside anything else, text is quoted so that its commas are not misread."""
    if isinstance(value, Mapping):
        entries = [f"{key}: {write_value(item, nested or not isinstance(item, str))}" for key, item in value.items()]
        return f"{{{', '.join(entries)}}}" if nested else "\n".join(entries)
    if isinstance(value, tuple | list):
        return f"({', '.join(write_value(item, nested=True) for item in value)})"
    if isinstance(value, str):
        return repr(str(value)) if nested else value
    return str(np.asarray(value, dtype=int).tolist())


class Actions:
    """A Discrete, MultiDiscrete or Text space, as a model writes it."""

    def __init__(self, space: spaces.Space, names: dict[int, str] | None) -> None:
        self._space = space
        self.ids = range(space.start, space.start + space.n) if isinstance(space, spaces.Discrete) else range(0)
        if not (self.ids or isinstance(space, spaces.Text | spaces.MultiDiscrete)):
            raise ConfigError(
                f"The action space is {space}, but a model can act only in Discrete, MultiDiscrete and Text spaces. "
                "Register the environment with a wrapper that has one of them, and give that id."
            )
        if names:
            fits = len(names) == len(self.ids) and all(number in self.ids for number in names)
            require(fits, "action_lookup", names, f"a name for each action of {space}" if self.ids else "null here")
        self.names = names or {number: str(number) for number in (self.ids if len(self.ids) <= MAX_LISTED else ())}

    def read(self, action: object) -> Any:
        """The member of the space that `action` stands for, or None."""
        if not isinstance(action, str):
            number = int(action) if isinstance(action, numbers.Integral) and not isinstance(action, bool) else None
            return number if number is not None and number in self.ids else None
        if isinstance(self._space, spaces.Text):
            return action if self._space.contains(action) else None
        if self.names:
            return find_action(self.names, action)
        values = list(map(int, re.findall(_INTEGER, action))) if _INTEGERS.fullmatch(action.strip()) else []
        ranges = self._ranges()
        if len(values) != len(ranges) or not all(value in ids for value, ids in zip(values, ranges, strict=True)):
            return None
        return values[0] if self.ids else np.array(values, self._space.dtype).reshape(self._space.shape or ())

    def name(self, number: int) -> str:
        return self.names.get(number, str(number))

    def describe(self) -> str:
        if isinstance(self._space, spaces.Text):
            space = self._space
            characters = f", each one of {space.characters!r}" if len(space.characters) <= MAX_LISTED else ""
            return f"An action is text of {space.min_length} to {space.max_length} characters{characters}."
        if self.names:
            return f"All actions: {', '.join(self.names.values())}."
        bounds = ", ".join(f"from {ids[0]} to {ids[-1]}" for ids in self._ranges())
        return f"An action is {'a whole number' if self.ids else 'whole numbers with commas between them:'} {bounds}."

    def sample(self, rng: random.Random) -> str:
        if not isinstance(self._space, spaces.Text):
            return ", ".join(self.name(rng.choice(ids)) for ids in self._ranges())
        length = rng.randint(self._space.min_length, min(self._space.max_length, self._space.min_length + 20))
        return "".join(rng.choices(self._space.characters, k=length))

    def _ranges(self) -> list[range]:
        if not isinstance(self._space, spaces.MultiDiscrete):
            return [self.ids]
        starts, counts = self._space.start.ravel().tolist(), self._space.nvec.ravel().tolist()
        return [range(start, start + count) for start, count in zip(starts, counts, strict=True)]
