"""The rows of a Parquet file."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ragen.env.data import limits
from ragen.env.data.files import open_bytes
from ragen.env.data.rows import Column, Row, find_columns, make_row
from ragen.errors import DataError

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
            for number, values in enumerate(_records(file, read, path), start=1):
                if row := make_row(f"{path}, row {number}", values, places):
                    yield row
        except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
            raise DataError(f"{path} is not a whole Parquet file. Download or export it again. ({error})") from None


def _records(file: Any, names: list[str], path: Path) -> Iterator[tuple[Any, ...]]:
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
