"""The columns that a reader asks for, and the rows that it gets."""

import json
import re
import reprlib
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

from ragen.errors import DataError

_NAMES = reprlib.Repr()
_NAMES.maxlist = 20


class Column(NamedTuple):
    name: str
    aliases: tuple[str, ...] = ()
    """Other names that files give it. Of several in one file, the first here is taken."""
    optional: bool = False
    renamed: str | None = None
    """The name that the user gave for it, which replaces all the others."""

    def names(self) -> list[str]:
        return [plain_name(name) for name in ((self.name, *self.aliases) if self.renamed is None else (self.renamed,))]


@dataclass(frozen=True, slots=True)
class Row:
    where: str
    """The file and the place in it, such as "puzzles.csv, line 3"."""
    cells: dict[str, Any]
    """By `Column.name`. An optional column that the file lacks is left out."""

    def text(self, column: str, required: bool = True) -> str:
        """A cell as text, whether the file stores it as text or as a number."""
        value = self.cells.get(column)
        if isinstance(value, dict | list | bytes):
            raise self.error(column, "Write it as text.")
        if isinstance(value, float):  # a table library stores 72 as 72.0, and a gap as NaN
            value = None if value != value else format(Decimal(repr(value)).normalize(), "f")
        text = "" if value is None else unicodedata.normalize("NFC", str(value)).replace("\r\n", "\n").strip()
        if required and not text:
            raise DataError(f"{self.where}: {column} is empty. Fill it in, or remove the row.")
        return text

    def structure(self, column: str) -> Any:
        """A cell that holds a list or an object, which CSV can only store as JSON text. None if it is empty."""
        value = self.cells.get(column)
        if not isinstance(value, str):
            return value
        try:
            return json.loads(value) if value.strip() else None
        except (ValueError, RecursionError) as error:
            raise self.error(column, f"Write it as JSON ({error}).") from None

    def error(self, column: str, advice: str) -> DataError:
        """The error to raise for a bad cell of this row."""
        value = self.cells.get(column)
        return DataError(
            f"{self.where}: {column} is {'empty' if value in (None, '') else reprlib.repr(value)}. {advice}"
        )


def plain_name(name: str) -> str:
    """The same for "Formal Statement" and "formal_statement"."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFC", name).lstrip("\ufeff").strip().casefold())


def count_known(names: Iterable[str], columns: Sequence[Column]) -> int:
    """How many of `columns` are among `names`."""
    found = set(map(plain_name, names))
    return sum(not found.isdisjoint(column.names()) for column in columns)


def positions(names: Iterable[str], columns: Sequence[Column], where: str) -> dict[str, int]:
    """The position among `names` of each of `columns` that is there."""
    found, places = [plain_name(name) for name in names], {}
    for column in columns:
        name = next((name for name in column.names() if name in found), None)
        if name is not None and found.count(name) > 1:
            raise DataError(f"{where}: more than one column is named '{name}'. Remove or rename the others.")
        if name is not None:
            places[column.name] = found.index(name)
        elif not column.optional or column.renamed is not None:
            raise MissingColumn(where, column, found)
    return places


class MissingColumn(DataError):
    def __init__(self, where: str, column: Column, found: list[str]) -> None:
        wanted = " or ".join(f"'{name}'" for name in column.names())
        super().__init__(f"{where}: there is no column {wanted}, only {_NAMES.repr(found)}. Rename one.")
        self.column = column
