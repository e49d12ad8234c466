"""The rows of a JSON or JSON Lines file. Tools write either under the other's extension, so one reader takes both."""

import functools
import itertools
import reprlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ragen.env.data.files import open_text
from ragen.env.data.json_stream import JsonStream
from ragen.env.data.rows import Column, Place, Row, count_known, find_columns, make_row
from ragen.errors import DataError


def read_json(path: str | Path) -> Any:
    """The one value of a JSON file that is not a table."""
    with open_text(path) as text:
        stream = JsonStream(text, path)
        value = stream.value()
        if stream.peek():
            raise DataError(f"{stream.where}: more follows the file's JSON value. Remove it.")
        return value


def read_json_rows(path: Path, columns: Sequence[Column]) -> Iterator[Row]:
    with open_text(path) as text:
        records = JsonStream(text, path).records()
        first = list(itertools.islice(records, 2))
        if len(first) == 1 and isinstance(first[0][1], dict) and (inner := _records_inside(first[0][1], columns)):
            first = [(f"{path}, row {number}", record) for number, record in enumerate(inner, start=1)]

        @functools.lru_cache(64)
        def places(names: tuple[str, ...]) -> list[Place]:
            return find_columns(names, columns, where)

        for where, record in itertools.chain(first, records):
            if not isinstance(record, dict):
                names = ", ".join(column.name for column in columns if not column.optional)
                raise DataError(f"{where}: {reprlib.repr(record)} is not a row. Write each as an object with {names}.")
            if record and (row := make_row(where, list(record.values()), places(tuple(record)))):
                yield row


def _records_inside(document: dict[str, Any], columns: Sequence[Column]) -> list[Any]:
    """The rows of a file that is one object, or none if that object is itself a row."""
    wanted = {name: value for name, value in document.items() if count_known([name], columns)}
    if not wanted:
        rows = _wrapped_rows(document)
        return rows if all(isinstance(row, dict) for row in rows) and any(count_known(r, columns) for r in rows) else []
    if not all(isinstance(column, dict | list) for column in wanted.values()):
        return []
    has_objects = any(isinstance(column, dict) for column in wanted.values())
    if has_objects and not all(isinstance(value, dict) for value in document.values()):
        return []  # one row with nested cells, such as {"prompt": [...], "reward_model": {...}}
    # Column by column: pandas writes {"target": {"0": 98, ...}} by default, and a dict of lists is as common.
    cells = {name: column if isinstance(column, dict) else dict(enumerate(column)) for name, column in wanted.items()}
    if len(cells) == 1 and any(isinstance(cell, dict) for column in cells.values() for cell in column.values()):
        return []  # one row that holds objects, such as {"messages": [{"role": ...}]}
    labels, *others = (column.keys() for column in cells.values())
    if any(other != labels for other in others):
        return []
    return [{name: column[label] for name, column in cells.items()} for label in labels]


def _wrapped_rows(document: dict[str, Any]) -> list[Any]:
    match document:
        case {"columns": list(names), "data": list(rows)} if all(isinstance(row, list) for row in rows):
            return [dict(zip(map(str, names), row, strict=False)) for row in rows]  # pandas' orient="split"
    lists = [value for value in document.values() if isinstance(value, list)]
    return lists[0] if len(lists) == 1 else list(document.values())  # {"data": [...]}, or rows by their ids
