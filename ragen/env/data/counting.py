"""Measures a table far faster than it can be read, so that one past a limit is refused at once."""

import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ragen.env.data import limits
from ragen.env.data.files import open_text

_CHUNK = 2**20
_NEWLINE, _QUOTE = b'\n"'
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STEP = np.zeros(256, np.int32)
_STEP[list(b"[{")], _STEP[list(b"]}")] = 1, -1


class JsonDepth:
    """Follows how deeply a JSON text is nested, a piece at a time and without building any of its values."""

    def __init__(self) -> None:
        self._depth, self._in_string, self._escape = 0, False, b""

    def after_values(self, piece: str) -> np.ndarray:
        """The depth at the end of each string, list and object that ends in this piece."""
        data = (self._escape + piece.encode("ascii", "replace")).replace(b"\\\\", b"")
        self._escape = b"\\" if data.endswith(b"\\") else b""
        marks = np.frombuffer(data.replace(b'\\"', b"").translate(None, _NOT_STRUCTURE), np.uint8)
        in_string = np.logical_xor.accumulate(marks == _QUOTE) ^ self._in_string
        steps = _STEP[marks] * ~in_string
        depths = self._depth + np.cumsum(steps, dtype=np.int32)
        if len(marks):
            self._depth, self._in_string = int(depths[-1]), bool(in_string[-1])
        return depths[~in_string & (steps <= 0)]


def quick_row_count(path: Path) -> int:
    """It stops once it is past the limit. A JSON file that is one object counts as one row."""
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        return _in_footer(path)
    if suffix not in (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson"):
        return 0
    total = 0
    with open_text(path) as text:
        chunks = iter(functools.partial(text.read, _CHUNK), "")
        for count in _json_rows(chunks) if "json" in suffix else _delimited_rows(chunks):
            if (total := total + count) > limits.MAX_ROWS:
                break
    return total


def _json_rows(chunks: Iterator[str]) -> Iterator[int]:
    depth, row_depth = JsonDepth(), None
    for chunk in chunks:
        if row_depth is None:
            row_depth = int(chunk.lstrip().startswith("["))
        yield int((depth.after_values(chunk) == row_depth).sum())


def _delimited_rows(chunks: Iterator[str]) -> Iterator[int]:
    in_quotes = False
    for chunk in chunks:
        data = np.frombuffer(chunk.encode("ascii", "replace"), np.uint8)
        breaks, quotes = np.flatnonzero(data[:-1] == _NEWLINE), np.flatnonzero(data == _QUOTE)
        between_rows = (np.searchsorted(quotes, breaks) + in_quotes) % 2 == 0
        yield int((between_rows & ~np.isin(data[breaks + 1], list(b"\n,;\t"))).sum())
        in_quotes ^= len(quotes) % 2 == 1


def _in_footer(path: Path) -> int:
    """A broken file counts as empty, because reading it says what is wrong."""
    import pyarrow.parquet

    try:
        return pyarrow.parquet.read_metadata(path).num_rows
    except (pyarrow.ArrowException, OSError):
        return 0
