"""Reads named columns from a Parquet, JSON Lines, JSON, CSV or TSV file. The entry point is `read_table`."""

import csv
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TextIO

from ragen.env.data import limits
from ragen.env.data.files import open_bytes, open_text
from ragen.env.data.json_rows import read_json_rows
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


BATCH_ROWS = 256
BATCH_BYTES = 2**24


def read_parquet_rows(path: Path, columns: Sequence[Column]) -> Iterator[Row]:
    import pyarrow.parquet  # slow to import, and only this format needs it

    with open_bytes(path) as stream:
        try:
            file = pyarrow.parquet.ParquetFile(stream, pre_buffer=False)
            names = file.schema_arrow.names
            read = list(dict.fromkeys(names[place.at] for place in find_columns(names, columns, str(path))))
            places = find_columns(read, columns, str(path))
            for number, values in enumerate(_parquet_records(file, read, path), start=1):
                if row := make_row(f"{path}, row {number}", values, places):
                    yield row
        except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
            raise DataError(f"{path} is not a whole Parquet file. Download or export it again. ({error})") from None


def _parquet_records(file: Any, names: list[str], path: Path) -> Iterator[tuple[Any, ...]]:
    """A small file can unpack to any size. Its footer gives that size, except that a repeated value counts once."""
    unpacked = longest = rows = 0
    for group in map(file.metadata.row_group, range(file.num_row_groups)):
        chunks = map(group.column, range(group.num_columns))
        size = sum(chunk.total_uncompressed_size for chunk in chunks if _belongs(chunk.path_in_schema, names))
        unpacked, longest = unpacked + size, max(longest, size // max(group.num_rows, 1))
        if longest > limits.MAX_ROW_LENGTH:
            raise limits.row_too_long(f"{path}, row {rows + 1} or later", limits.MAX_ROW_LENGTH, "Shorten it.")
        rows += group.num_rows
    limits.check_bytes(unpacked, f"{path}, once unpacked,")
    batch_size, unpacked = max(1, min(BATCH_ROWS, BATCH_BYTES // (longest + 1))), 0
    for batch in file.iter_batches(batch_size=batch_size, columns=names, use_threads=False):
        limits.check_bytes(unpacked := unpacked + batch.nbytes, f"The start of {path}, once unpacked,")
        yield from zip(*(_values(batch.column(name)) for name in names), strict=True)


def _belongs(leaf: str, names: list[str]) -> bool:
    return any(leaf == name or leaf.startswith(f"{name}.") for name in names)


def _values(column: Any) -> list[Any]:
    """By way of text, a 32-bit 0.1 stays 0.1. Widened directly, it would be 0.10000000149."""
    return (column.cast("string").cast("float64") if column.type == "float32" else column).to_pylist()


_READERS: dict[str, Callable[[Path, Sequence[Column]], Iterator[Row]]] = {
    ".parquet": read_parquet_rows,
    ".jsonl": read_json_rows,
    ".ndjson": read_json_rows,
    ".json": read_json_rows,
    ".csv": read_delimited_rows,
    ".tsv": read_delimited_rows,
}
TABLE_SUFFIXES = tuple(_READERS)
_READERS[".txt"] = read_delimited_rows  # Excel's "Unicode text". In a folder, such a file is more likely a note


def read_table(path: str | Path, columns: Sequence[str | Column]) -> Iterator[Row]:
    """The rows of a file that hold tasks, with only `columns`. Cells of CSV and TSV files are text.

    The file is read as its rows are asked for, so a caller may stop early, and only what it keeps takes memory.
    """
    reader = _READERS.get(Path(path).suffix.lower())
    if reader is None:
        raise DataError(f"{path} is not a known kind of table. Give a file that ends in {', '.join(_READERS)}.")
    wanted = [Column(column) if isinstance(column, str) else column for column in columns]
    rows = reader(Path(path), wanted)
    first = next(rows, None)
    if first is None:
        needed = ", ".join(column.name for column in wanted if not column.optional)
        raise DataError(f"{path} has no rows. It needs at least one, with the columns {needed}.")
    return itertools.chain([first], rows)
