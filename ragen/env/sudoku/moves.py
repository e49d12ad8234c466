"""Reads and writes the text of moves."""

import re
from typing import NamedTuple

_NUMBER, _ROW, _COLUMN = (f"(?P<{name}>[0-9]{{1,9}})" for name in ("number", "row", "column"))
_COMMA = " ?, ?"
_CELLS = (rf"row {_ROW},? col(?:umn)? {_COLUMN}", rf"\( ?{_ROW}{_COMMA}{_COLUMN} ?\)", f"{_ROW}{_COMMA}{_COLUMN}")
_TRIPLE = _COMMA.join([_ROW, _COLUMN, _NUMBER])
_FORMS = [
    *(re.compile(f"(?:place )?{_NUMBER} at {cell}") for cell in _CELLS),
    *(re.compile(f"erase {cell}") for cell in _CELLS),
    re.compile(rf"\( ?{_TRIPLE} ?\)"),
    re.compile(_TRIPLE),
]


class Move(NamedTuple):
    """Rows and columns count from 1."""

    row: int
    column: int
    number: int | None
    """None erases the cell."""

    def __str__(self) -> str:
        cell = f"{self.row},{self.column}"
        return f"erase {cell}" if self.number is None else f"place {self.number} at {cell}"


def parse_move(action: object) -> Move | None:
    """The move that the whole of `action` spells, whether or not it is on the grid.

    >>> parse_move("Place 5 at row 2 col 3"), parse_move("2,3,5 or so")
    (Move(row=2, column=3, number=5), None)
    """
    text = " ".join(action.lower().split()) if isinstance(action, str) else ""
    for form in _FORMS:
        if match := form.fullmatch(text):
            fields = {name: int(digits) for name, digits in match.groupdict().items()}
            return Move(fields["row"], fields["column"], fields.get("number"))
    return None
