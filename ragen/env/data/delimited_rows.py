"""The rows of a CSV or TSV file."""

import csv
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TextIO

from ragen.env.data import limits
from ragen.env.data.files import open_text
from ragen.env.data.rows import Column, Row, count_known, find_columns, make_row
from ragen.errors import DataError

if TYPE_CHECKING:
    from _csv import Reader

DELIMITERS = ",;\t|"
MAX_TITLE_LINES = 50
MAX_HEADER_LENGTH = 100_000
_TOO_LONG = "Check its double quotes, or save the file as JSON lines."


class _Header(NamedTuple):
    line: int
    delimiter: str
    cells: list[str]


def read_delimited_rows(path: Path, columns: Sequence[Column]) -> Iterator[Row]:
    limit = min(limits.MAX_ROW_LENGTH, limits.MAX_CSV_ROW_LENGTH)
    csv.field_size_limit(max(csv.field_size_limit(), limit))  # the default is 128 kB, for all readers
    with open_text(path) as text:
        lines = _lines(text, path, limit)
        top = list(itertools.islice(lines, MAX_TITLE_LINES + 1))
        if (header := _find_header(top, columns)) is None:
            return
        places = find_columns(header.cells, columns, f"{path}, line {header.line}")
        width = len(header.cells)
        for where, cells in _records(path, itertools.chain(top[header.line :], lines), header, limit):
            if cells == header.cells:  # files joined with `cat` repeat their header
                continue
            if cells == ["```"]:  # the end of a table that was copied from a chat or a README
                continue
            if any(cells[width:]):
                raise DataError(
                    f"{where}: there are {len(cells)} cells, but the header has {width}. "
                    f"Put double quotes around a cell that contains {header.delimiter!r}."
                )
            cells += [""] * (width - len(cells))
            if row := make_row(where, cells, places):
                yield row


def _lines(text: TextIO, path: Path, limit: int) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(limit + 1), ""), start=1):
        if len(line) > limit:
            raise limits.row_too_long(f"{path}, line {number}", limit, _TOO_LONG)
        trimmed = line.rstrip(" \n")
        yield trimmed + "\n" if trimmed.endswith('"') else line  # a strict reader refuses space after a closing quote


def _find_header(lines: list[str], columns: Sequence[Column]) -> _Header | None:
    """The first line that names the most of `columns`, unless all are blank.

    Looking for known names settles the delimiter and skips titles, where `csv.Sniffer` would only guess.
    """
    candidates = [
        _Header(number, delimiter, _trimmed(next(_reader([line[:MAX_HEADER_LENGTH]], delimiter, strict=False))))
        for number, line in enumerate(lines, start=1)
        for delimiter in DELIMITERS
        if line.strip()
    ]
    return max(candidates, key=lambda h: (count_known(h.cells, columns), -h.line, len(h.cells)), default=None)


def _records(path: Path, lines: Iterable[str], header: _Header, limit: int) -> Iterator[tuple[str, list[str]]]:
    """The cells of each record below the header, with the line that it starts on. A quoted cell may span lines."""
    where, length = "", 0

    def measured(line: str) -> str:
        nonlocal length
        if (length := length + len(line)) > limit:
            raise limits.row_too_long(where, limit, _TOO_LONG)
        return line

    # Unless it is strict, the reader lets an unclosed quote swallow the rows that follow.
    reader = _reader(map(measured, lines), header.delimiter, strict=True)
    while True:
        where, length = f"{path}, line {header.line + reader.line_num + 1}", 0
        try:
            cells = next(reader, None)
        except csv.Error as error:
            raise DataError(f"{where}: this row cannot be read ({error}). Check its double quotes.") from None
        if cells is None:
            return
        yield where, _trimmed(cells)


def _reader(lines: Iterable[str], delimiter: str, strict: bool) -> "Reader":
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _trimmed(cells: list[str]) -> list[str]:
    return [cell.lstrip("\ufeff").strip() for cell in cells]
