"""Reads named columns from a Parquet, JSON Lines, JSON, CSV or TSV file, as people really save them."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ragen.env.data.delimited_rows import read_delimited_rows
from ragen.env.data.json_rows import read_json_rows
from ragen.env.data.parquet_rows import read_parquet_rows
from ragen.env.data.rows import Column, Row
from ragen.errors import DataError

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
