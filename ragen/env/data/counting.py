"""Counts a table's rows far faster than they can be read, so that one with too many is refused at once."""

import functools
from pathlib import Path

import numpy as np

from ragen.env.data.files import open_bytes

_CHUNK = 2**22
_NEWLINE, _QUOTE, _BRACE = b'\n"{'


def quick_row_count(path: Path) -> int:
    """It errs low where it cannot tell, as in a JSON list. A broken file counts as empty: reading it says why."""
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        return _in_footer(path)
    count, in_quotes = 0, False
    with open_bytes(path) as file:
        for chunk in iter(functools.partial(file.read, _CHUNK), b""):
            data = np.frombuffer(chunk, np.uint8)
            breaks = np.flatnonzero(data[:-1] == _NEWLINE)
            if suffix in (".csv", ".tsv", ".txt"):
                quotes = np.flatnonzero(data == _QUOTE)
                between_rows = (np.searchsorted(quotes, breaks) + in_quotes) % 2 == 0
                count += int((between_rows & ~np.isin(data[breaks + 1], list(b"\r\n\0,;\t"))).sum())
                in_quotes ^= len(quotes) % 2 == 1
            else:
                count += int((data[breaks + 1] == _BRACE).sum())
    return count


def _in_footer(path: Path) -> int:
    import pyarrow.parquet

    try:
        return pyarrow.parquet.read_metadata(path).num_rows
    except (pyarrow.ArrowException, OSError):
        return 0
