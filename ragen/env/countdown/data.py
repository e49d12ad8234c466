"""Loads Countdown puzzles from a user's table."""

import logging
import re
import unicodedata

from ragen.env.countdown.puzzle import Puzzle
from ragen.env.data import Column, Dataset, Row, TaskPool, once_per_process
from ragen.errors import DataError

logger = logging.getLogger(__name__)

MAX_NUMBERS = 10
"""The search for a signed sum doubles with each number."""
MAX_DIGITS = 12

_NUMBER = re.compile(r"[+-]?[0-9]+([.,][0-9]*)?([eE][+-]?[0-9]{1,2})?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")


@once_per_process
def load_puzzles(dataset: Dataset, signed_sums_only: bool = False) -> TaskPool[Puzzle]:
    puzzles = [_puzzle_of(row) for row in dataset.rows(Column("nums", ("numbers",)), Column("target"))]
    kept = [puzzle for puzzle in puzzles if not signed_sums_only or puzzle.signed_sum() is not None]
    if not kept:
        raise DataError(
            f"{dataset}: + and - alone solve none of the {len(puzzles)} rows read. "
            "Remove env_config.signed_sums_only, or raise env_config.max_instances if the file has more rows."
        )
    if signed_sums_only:
        logger.info("%s: kept the %d of %d puzzles that + and - can solve.", dataset, len(kept), len(puzzles))
    return TaskPool(kept, Puzzle.key, source=str(dataset))


def _puzzle_of(row: Row) -> Puzzle:
    numbers = tuple(_whole_number(item, row, "nums") for item in _items(row.cells["nums"]))
    if re.search(r"\d,0\d\d", str(row.cells["nums"])):
        raise row.error("nums", "A comma parts the numbers, so write them with no thousands separator.")
    if not 2 <= len(numbers) <= MAX_NUMBERS or min(numbers) < 0:
        raise row.error("nums", f"Give 2 to {MAX_NUMBERS} numbers, none negative, such as [44, 19, 35].")
    return Puzzle(numbers, _whole_number(row.cells["target"], row, "target"))


def _items(cell: object) -> list[object]:
    """The items of a list, or of one written as text: "[1, 2]", "1; 2", or NumPy's "[1 2]"."""
    if isinstance(cell, list):
        return cell
    text = str(cell).strip().lstrip("[({").rstrip("])}")
    separator = next((mark for mark in ";|," if mark in text), None)
    return [item.strip().strip("'\"") for item in text.split(separator)]


def _whole_number(value: object, row: Row, column: str) -> int:
    """Spreadsheets write 98 as 98.0, 98,00 or 9.8E+01. But 1.000 and 1,000 may each mean one or a thousand."""
    text = unicodedata.normalize("NFKC", str(value)).strip().replace("\N{MINUS SIGN}", "-")
    if column == "target" and re.fullmatch(r"-?[1-9][0-9]{0,2}(?:[ '][0-9]{3})+", text):
        text = re.sub("[ ']", "", text)
    if _NUMBER.fullmatch(text) and not _MAYBE_THOUSANDS.fullmatch(text):
        number = float(text.replace(",", "."))
        if number.is_integer() and abs(number) < 10**MAX_DIGITS:
            return int(number)
    raise row.error(column, f"Write whole numbers of up to {MAX_DIGITS} digits, with no thousands separator.")
