"""Turns a terminal rendering into plain text, without losing what its colours say."""

import re
from collections.abc import Mapping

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
