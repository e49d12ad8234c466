"""The rows of a CSV or TSV file."""

import csv
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TextIO

from ragen.env.data import limits
from ragen.env.data.files import open_text
from ragen.env.data.rows import Column, Row, count_known, positions
from ragen.errors import DataError

if TYPE_CHECKING:
    from _csv import Reader

DELIMITERS = ",;\t|"
MAX_TITLE_LINES = 50
MAX_HEADER_LENGTH = 100_000


class _Header(NamedTuple):
    line: int
    delimiter: str
    cells: list[str]


def read_delimited_rows(path: Path, columns: Sequence[Column]) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_ROW_LENGTH))  # the default is 128 kB, for all readers
    with open_text(path) as text:
        lines = _lines(text, path)
        top = list(itertools.islice(lines, MAX_TITLE_LINES + 1))
        if (header := _find_header(top, columns)) is None:
            return
        places = positions(header.cells, columns, f"{path}, line {header.line}")
        width = len(header.cells)
        for where, cells in _records(path, itertools.chain(top[header.line :], lines), header):
            if cells == header.cells:  # files joined with `cat` repeat their header
                continue
            if any(cells[width:]):
                raise DataError(
                    f"{where}: there are {len(cells)} cells, but the header has {width}. "
                    f"Put double quotes around a cell that contains {header.delimiter!r}."
                )
            cells += [""] * (width - len(cells))
            yield Row(where, {column: cells[at] for column, at in places.items()})


def _lines(text: TextIO, path: Path) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(limits.MAX_ROW_LENGTH + 1), ""), start=1):
        if len(line) > limits.MAX_ROW_LENGTH:
            raise limits.row_too_long(f"{path}, line {number}")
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


def _records(path: Path, lines: Iterable[str], header: _Header) -> Iterator[tuple[str, list[str]]]:
    """The cells of each record below the header, with the line that it starts on. A quoted cell may span lines."""
    # Unless it is strict, the reader lets an unclosed quote swallow the rows that follow.
    reader = _reader(lines, header.delimiter, strict=True)
    while True:
        where = f"{path}, line {header.line + reader.line_num + 1}"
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
