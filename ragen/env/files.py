"""Reads users' text files, however their editor saved them."""

import codecs
from pathlib import Path

from ragen.errors import DataError

# UTF-32 comes first because its little-endian mark begins with UTF-16's.
_ENCODING_OF_MARK = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_bytes(path: str | Path) -> bytes:
    """The content of a file, or a `DataError` that says why it cannot be had."""
    file = Path(path).expanduser()
    if file.is_dir():
        raise DataError(f"{file.absolute()} is a folder. Give the path of a file.")
    try:
        return file.read_bytes()
    except FileNotFoundError:
        raise DataError(f"There is no file {file.absolute()}. Correct the path.") from None
    except OSError as error:
        raise DataError(f"{file.absolute()} cannot be read: {error.strerror}.") from None


def read_text(path: str | Path) -> str:
    """The text of a UTF-8 or UTF-16 file, with no byte-order mark and with every line ending in a plain newline."""
    data = read_bytes(path)
    encoding = _encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = _plain_newlines(data[: error.start].decode(encoding, errors="replace")).count("\n") + 1
        raise DataError(f"{path}, line {line}: this is not {encoding.upper()} text. Save the file as UTF-8.") from None
    if "\0" in text:
        raise DataError(f"{path} holds binary data, not text. Save it as UTF-8 text.")
    return _plain_newlines(text.removeprefix("\ufeff"))


def _encoding_of(data: bytes) -> str:
    for mark, encoding in _ENCODING_OF_MARK.items():
        if data.startswith(mark):
            return encoding
    # With no mark, UTF-16 still shows in the zero byte beside an ASCII first character.
    if data[:2].count(0) == 1:
        return "utf-16-be" if data[0] == 0 else "utf-16-le"
    return "utf-8"


def _plain_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
