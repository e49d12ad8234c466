"""Opens users' files, however their editor saved them."""

import contextlib
import io
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from ragen.env.data import limits
from ragen.errors import DataError


@contextlib.contextmanager
def open_bytes(path: str | Path) -> Iterator[io.BufferedReader]:
    """The open file, or a `DataError` that says why it cannot be had."""
    file = Path(path).expanduser()
    if file.is_dir():
        raise DataError(f"{file.absolute()} is a folder. Give the path of a file.")
    try:
        stream = file.open("rb")
    except FileNotFoundError:
        raise DataError(f"There is no file {file.absolute()}. Correct the path.") from None
    except OSError as error:
        raise DataError(f"{file.absolute()} cannot be read: {error.strerror}.") from None
    with stream:
        limits.check_bytes(os.fstat(stream.fileno()).st_size, path)
        yield stream


@contextlib.contextmanager
def open_text(path: str | Path) -> Iterator[TextIO]:
    """A UTF-8 or UTF-16 file, with no byte-order mark and with every line ending in a plain newline."""
    with open_bytes(path) as stream:
        head = stream.peek()
        encoding = json.detect_encoding(head)  # it goes by the first bytes, so it serves for any text
        if "\0" in head.decode(encoding, errors="ignore"):
            raise DataError(f"{path} holds binary data, not text. Save it as UTF-8 text.")
        with io.TextIOWrapper(stream, encoding) as text:
            try:
                yield text
            except UnicodeDecodeError:
                text.seek(0)
                text.reconfigure(errors="replace")
                line = next((number for number, content in enumerate(text, 1) if "\ufffd" in content), 1)
                name = encoding.upper().removesuffix("-SIG")
                raise DataError(f"{path}, line {line}: this is not {name} text. Save the file as UTF-8.") from None


def read_text(path: str | Path) -> str:
    with open_text(path) as text:
        if os.fstat(text.fileno()).st_size > limits.MAX_ROW_LENGTH:
            raise DataError(
                f"{path} is larger than {limits.MAX_ROW_LENGTH // 2**20} MiB, which is the limit for a file of this "
                "kind. Split it into several files, and give their folder."
            )
        return text.read()
