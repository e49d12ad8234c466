"""How much data RAGEN takes. Tasks are held in memory, so past these a load would end in swapping, not in an error."""

from ragen.errors import DataError

MAX_BYTES = 8 * 2**30
"""For all the files of a dataset together. It is checked before any is read or downloaded."""
MAX_ROWS = 2_000_000
MAX_ROW_LENGTH = 256 * 2**20
"""In characters. A JSON file that is one object counts as one row."""


def check_bytes(size: int, source: object) -> None:
    if size > MAX_BYTES:
        raise DataError(
            f"{source} holds {size / 2**30:.1f} GiB, and the limit is {MAX_BYTES // 2**30} GiB. Give a part of it."
        )


def too_many_rows(source: object) -> DataError:
    return DataError(f"{source} has more than {MAX_ROWS:,} rows, which is the limit. Set env_config.max_instances.")


def row_too_long(where: str) -> DataError:
    return DataError(
        f"{where}: this row is longer than {MAX_ROW_LENGTH:,} characters, which is the limit. "
        "Save the file with one row on each line."
    )
