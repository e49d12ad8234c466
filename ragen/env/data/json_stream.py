"""Decodes a JSON file a value at a time, so that a list of gigabytes never has to fit in memory."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from ragen.env.data import limits
from ragen.errors import DataError

CHUNK = 2**20
_LONGEST_TOKEN = 16
"""An error this near the end of what has been read may only be a literal or an escape that is cut in two."""
_SPACE = re.compile(r"[\s\ufeff]*")  # files joined with `cat` keep their byte-order marks
_decode = json.JSONDecoder().raw_decode


class JsonStream:
    def __init__(self, text: TextIO, path: str | Path) -> None:
        self._text, self._path = text, path
        self._buffer, self._at = "", 0
        self._line = self._column = 1

    @property
    def where(self) -> str:
        return f"{self._path}, line {self._line}"

    def records(self) -> Iterator[tuple[str, Any]]:
        """Each top-level value, or each item of a top-level list, with the place where it starts."""
        while start := self.peek():
            if start != "[":
                yield self.where, self.value()
                continue
            self._advance(self._at + 1)
            while self.peek() != "]":
                yield self.where, self.value()
                if self.peek() == ",":
                    self._advance(self._at + 1)
                elif self.peek() != "]":
                    raise self._error("Expecting ',' or ']'", self._at)
            self._advance(self._at + 1)

    def peek(self) -> str:
        """The next character that is not white space, or "" at the end."""
        while True:
            space = _SPACE.match(self._buffer, self._at)
            assert space is not None
            self._advance(space.end())
            if self._at < len(self._buffer) or not self._read_more():
                return self._buffer[self._at : self._at + 1]

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                maybe_cut = error.msg.startswith("Unterminated") or error.pos > len(self._buffer) - _LONGEST_TOKEN
                if not (maybe_cut and self._read_more()):
                    raise self._error(error.msg, error.pos) from None
            except (ValueError, RecursionError):
                raise DataError(f"{self.where} or later: a value is too long or too deeply nested to read.") from None
            else:
                self._advance(end)
                return value

    def _read_more(self) -> bool:
        """Double what is held, so that a long value is decoded only a few times. False at the end of the file."""
        held = len(self._buffer) - self._at
        if held >= limits.MAX_ROW_LENGTH:
            raise limits.row_too_long(self.where)
        if more := self._text.read(max(CHUNK, held)):
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)

    def _advance(self, to: int) -> None:
        newline = self._buffer.rfind("\n", self._at, to)
        self._line += self._buffer.count("\n", self._at, newline + 1)
        self._column = to - newline if newline >= 0 else self._column + to - self._at
        self._at = to

    def _error(self, cause: str, position: int) -> DataError:
        self._advance(position)
        return DataError(f"{self.where}, column {self._column}: this is not JSON ({cause}). Correct it here or before.")
