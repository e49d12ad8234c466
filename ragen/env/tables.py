"""Reads named columns from a Parquet, JSON Lines, JSON, CSV or TSV file, as people really save them."""

import csv
import itertools
import json
import re
import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ragen.env.files import read_bytes, read_text
from ragen.errors import DataError

DELIMITERS = ",;\t|"
MAX_TITLE_LINES = 50
MAX_HEADER = 100_000
"""In characters. It is below the size of cell at which the `csv` module raises."""

_JSON_GAP = re.compile(r"[\s\ufeff]*")  # files joined with `cat` keep their byte-order marks
_JSON_ITEM_GAP = re.compile(r"[\s,]*")


@dataclass(frozen=True, slots=True)
class Row:
    where: str
    """The file and the place in it, such as "puzzles.csv, line 3"."""
    cells: dict[str, Any]

    def error(self, column: str, advice: str) -> DataError:
        """The error to raise for a bad cell of this row."""
        value = self.cells[column]
        return DataError(
            f"{self.where}: {column} is {'empty' if value in (None, '') else reprlib.repr(value)}. {advice}"
        )


def read_table(path: str | Path, columns: Sequence[str]) -> Iterator[Row]:
    """The rows of a file, with only `columns`, whose lower-case names match the file's in any letter case.

    Cells of CSV and TSV files are text. Rows are checked as they are read, so a caller may stop early.
    """
    reader = _READERS.get(Path(path).suffix.lower())
    if reader is None:
        raise DataError(f"{path} is not a known kind of table. Give a file that ends in {', '.join(_READERS)}.")
    rows = reader(Path(path), columns)
    first = next(rows, None)
    if first is None:
        raise DataError(f"{path} has no rows. It needs at least one, with the columns {', '.join(columns)}.")
    return itertools.chain([first], rows)


def _positions(names: Iterable[str], columns: Sequence[str], where: str) -> dict[str, int]:
    """The position of each of `columns` among `names`."""
    found = [_plain_name(name) for name in names]
    for column in columns:
        if column not in found:
            raise DataError(
                f"{where}: there is no column '{column}', only {reprlib.repr(found)}. "
                f"Name the columns {', '.join(columns)}."
            )
        if found.count(column) > 1:
            raise DataError(f"{where}: more than one column is named '{column}'. Remove or rename the others.")
    return {column: found.index(column) for column in columns}


def _plain_name(name: str) -> str:
    return name.strip().casefold()


def _read_parquet(path: Path, columns: Sequence[str]) -> Iterator[Row]:
    import pyarrow.parquet  # slow to import, and only this format needs it

    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(read_bytes(path)))
        names = file.schema_arrow.names
        name_of = {column: names[at] for column, at in _positions(names, columns, str(path)).items()}
        batches = file.iter_batches(batch_size=4096, columns=list(name_of.values()), use_threads=False)
        records = (record for batch in batches for record in batch.to_pylist())
        for number, record in enumerate(records, start=1):
            yield Row(f"{path}, row {number}", {column: record[name] for column, name in name_of.items()})
    except (pyarrow.ArrowException, OSError) as error:
        raise DataError(f"{path} is not a whole Parquet file. Download or export it again. ({error})") from None


def _read_json(path: Path, columns: Sequence[str]) -> Iterator[Row]:
    """Both JSON and JSON Lines, since tools write either under the other's extension."""
    records = _json_records(path)
    first = list(itertools.islice(records, 2))
    if len(first) == 1 and isinstance(first[0][1], dict) and (inner := _records_inside(first[0][1], columns)):
        first = [(f"{path}, row {number}", record) for number, record in enumerate(inner, start=1)]
    for where, record in itertools.chain(first, records):
        if not isinstance(record, dict):
            raise DataError(
                f"{where}: {reprlib.repr(record)} is not a row. Write each as an object with {', '.join(columns)}."
            )
        values = list(record.values())
        yield Row(where, {column: values[at] for column, at in _positions(record, columns, where).items()})


def _records_inside(document: dict[str, Any], columns: Sequence[str]) -> list[Any]:
    """The rows of a file that is one object, or none if that object is itself a row."""
    wanted = {name: value for name, value in document.items() if _plain_name(name) in columns}
    if not wanted:  # a wrapper, such as {"data": [...]}
        lists = [value for value in document.values() if isinstance(value, list)]
        rows = lists[0] if len(lists) == 1 and all(isinstance(item, dict) for item in lists[0]) else []
        return rows if any(_plain_name(name) in columns for row in rows for name in row) else []
    if not all(isinstance(column, dict | list) for column in wanted.values()):
        return []
    # Column by column: pandas writes {"target": {"0": 98, ...}} by default, and a dict of lists is as common.
    cells = {name: column if isinstance(column, dict) else dict(enumerate(column)) for name, column in wanted.items()}
    if any(isinstance(cell, dict) for column in cells.values() for cell in column.values()):
        return []  # one row that holds objects, such as {"messages": [{"role": ...}]}
    labels = dict.fromkeys(label for column in cells.values() for label in column)
    return [{name: column.get(label) for name, column in cells.items()} for label in labels]


def _json_records(path: Path) -> Iterator[tuple[str, Any]]:
    """Each top-level value, or each item of a top-level list, with the line that it starts on."""
    text = read_text(path)
    line, counted = 1, 0
    try:
        for start, record in _json_values(text):
            line, counted = line + text.count("\n", counted, start), start
            yield f"{path}, line {line}", record
    except json.JSONDecodeError as error:
        where = f"{path}, line {error.lineno}, column {error.colno}"
        raise DataError(f"{where}: this is not JSON ({error.msg}). Correct it here or just before.") from None
    except (ValueError, RecursionError):
        raise DataError(f"{path}, line {line} or later: a value is too long or too deeply nested to read.") from None


def _json_values(text: str) -> Iterator[tuple[int, Any]]:
    decode = json.JSONDecoder().raw_decode
    end = 0
    while (start := _skip(_JSON_GAP, text, end)) < len(text):
        value, end = decode(text, start)
        if not isinstance(value, list):
            yield start, value
            continue
        item_end = start + 1
        for item in value:  # decoded a second time, only to learn where each begins
            item_start = _skip(_JSON_ITEM_GAP, text, item_end)
            _, item_end = decode(text, item_start)
            yield item_start, item


def _skip(gap: re.Pattern[str], text: str, position: int) -> int:
    match = gap.match(text, position)
    return match.end() if match else position


def _read_delimited(path: Path, columns: Sequence[str]) -> Iterator[Row]:
    lines = [line.rstrip(" ") + "\n" for line in read_text(path).split("\n")]
    found = _find_header(lines, columns)
    if found is None:
        return
    delimiter, header_line, header = found
    positions = _positions(header, columns, f"{path}, line {header_line}")
    for where, cells in _delimited_records(path, lines, delimiter, after=header_line):
        if not any(cells) or cells == header:  # files joined with `cat` repeat their header
            continue
        if any(cells[len(header) :]):
            raise DataError(
                f"{where}: there are {len(cells)} cells, but the header has {len(header)}. "
                f"Put double quotes around a cell that contains {delimiter!r}."
            )
        cells += [""] * (len(header) - len(cells))
        yield Row(where, {column: cells[at] for column, at in positions.items()})


def _find_header(lines: list[str], columns: Sequence[str]) -> tuple[str, int, list[str]] | None:
    """The delimiter, number and cells of the first line that names the most of `columns`, unless all are blank.

    Looking for known names settles the delimiter and skips titles, where `csv.Sniffer` would only guess.
    """
    candidates = [
        (delimiter, number, _trimmed(next(csv.reader([line[:MAX_HEADER]], delimiter=delimiter, skipinitialspace=True))))
        for number, line in enumerate(lines[: MAX_TITLE_LINES + 1], start=1)
        for delimiter in DELIMITERS
        if line.strip()
    ]

    def merit(candidate: tuple[str, int, list[str]]) -> tuple[int, int, int]:
        _, number, cells = candidate
        return len(set(columns) & set(map(_plain_name, cells))), -number, len(cells)

    return max(candidates, key=merit, default=None)


def _delimited_records(path: Path, lines: list[str], delimiter: str, after: int) -> Iterator[tuple[str, list[str]]]:
    """The cells of each record below line `after`, with the line that it starts on. A quoted cell may span lines."""
    # Unless it is strict, the reader lets an unclosed quote swallow the rows that follow.
    reader = csv.reader(lines[after:], delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        where = f"{path}, line {after + reader.line_num + 1}"
        try:
            cells = next(reader, None)
        except csv.Error as error:
            raise DataError(f"{where}: this row cannot be read ({error}). Check its double quotes.") from None
        if cells is None:
            return
        yield where, _trimmed(cells)


def _trimmed(cells: list[str]) -> list[str]:
    return [cell.lstrip("\ufeff").strip() for cell in cells]


_READERS: dict[str, Callable[[Path, Sequence[str]], Iterator[Row]]] = {
    ".parquet": _read_parquet,
    ".jsonl": _read_json,
    ".ndjson": _read_json,
    ".json": _read_json,
    ".csv": _read_delimited,
    ".tsv": _read_delimited,
}
