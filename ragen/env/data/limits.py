"""How much data RAGEN takes. Tasks are held in memory, so past these a load would end in swapping, not in an error."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from ragen.errors import DataError

T = TypeVar("T")

MAX_BYTES = 8 * 2**30
"""For all the files of a dataset together. It is checked before any is read or downloaded."""
MAX_ROWS = 2_000_000
MAX_ROW_LENGTH = 256 * 2**20
"""In characters. A JSON file that is one object counts as one row, and so does a file of Lean source or of levels."""
MAX_CSV_ROW_LENGTH = 32 * 2**20
"""Lower, because Python's CSV reader takes up to eight bytes for each character of a row."""


def check_bytes(size: int, source: object) -> None:
    if size > MAX_BYTES:
        raise DataError(
            f"{source} holds {size / 2**30:.1f} GiB, and the limit is {MAX_BYTES // 2**30} GiB. Give a part of it."
        )


def within_row_limit(rows: Iterable[T], source: object, advice: str) -> Iterator[T]:
    """Passes `rows` on, and raises on reaching the first one past the limit."""
    for count, row in enumerate(rows, start=1):
        if count > MAX_ROWS:
            raise DataError(f"{source} has more than {MAX_ROWS:,} rows, which is the limit. {advice}")
        yield row


def row_too_long(where: str, limit: int, advice: str) -> DataError:
    return DataError(f"{where}: this row is longer than {limit:,} characters, which is the limit. {advice}")
