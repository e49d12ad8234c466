"""Loads problems from a table of questions and answers."""

import functools
import logging
import re

from ragen.env.data import Column, Dataset, Row, TaskPool, once_per_process
from ragen.env.math.config import DecimalMark
from ragen.env.math.number import read_number, without_units
from ragen.env.math.problem import Problem
from ragen.env.math.statements import MAX_RESULT_LENGTH, final_result
from ragen.errors import DataError

logger = logging.getLogger(__name__)

COLUMNS = (
    Column("question", ("query", "problem", "prompt")),
    Column("answer", ("final_answer", "response", "solution", "label", "target")),
    Column("original_question", optional=True),
)

_GAP = re.compile(r"#*|#[A-Z/0]+[!?]?|N/A|NA|NaN|nan|null|NULL")
"""What spreadsheets and table libraries write where there is no value."""
_DIGITS_AND_MARKS = re.compile(r"[+-]?[0-9][0-9.,]*%?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}\.[0-9]{2}0")
"""Nobody pads a decimal to 1.250, but many write 1250 so."""
_MAYBE_NEGATIVE = re.compile(r"\([0-9.]+\)|[0-9.,]+-")
_DATE = re.compile(r"\d\d?-[A-Z][a-z]{2}|[A-Z][a-z]{2}-\d\d|\d\d?[/.]\d\d?[/.]\d{4}|\d{4}-\d\d-\d\d( 00:00:00)?")
_WORD = re.compile(r"(?<![\\\w{])[^\W\d]{3,}(?![\w(])")


@once_per_process
def load_problems(dataset: Dataset, decimal_mark: DecimalMark | None) -> TaskPool[Problem]:
    problems, gaps = [], []
    originals: dict[str, str] = {}
    for row in dataset.rows(*COLUMNS):
        question, label = row.text("question", required=False), _label_of(row, decimal_mark)
        if question and label:
            # A question that comes again keeps its first original, and so its side.
            original = originals.setdefault(question, row.text("original_question", required=False))
            problems.append(Problem(question, label, original))
        else:
            gaps.append(row.where)
    if not problems:
        raise DataError(f"{gaps[0]}: the question or the final answer is empty, as in every row. Fill them in.")
    if gaps:
        logger.warning("Left out %d rows with no question or no final answer. The first is %s.", len(gaps), gaps[0])
    return TaskPool(problems, Problem.family, source=str(dataset))


def _label_of(row: Row, decimal_mark: DecimalMark | None) -> str:
    cell = row.text("answer", required=False)
    result = final_result(cell)
    if cell.startswith(result) and _is_working(result):
        raise row.error("answer", "Give the result alone, or end the solution with '#### RESULT'.")
    if _DATE.fullmatch(cell):
        raise row.error("answer", "A spreadsheet may have made this date of a fraction. Format the column as text.")
    if _MAYBE_NEGATIVE.fullmatch(cell):
        raise row.error("answer", "Write a negative number as -7, and a positive one as 7.")
    # A cell that is stored as a number leaves no doubt. Nor does MetaMathQA's own format, where 1,5 is a list.
    if not isinstance(row.cells["answer"], str):
        decimal_mark = "."
    elif "original_question" in row.cells and "The answer is:" in cell:
        decimal_mark = decimal_mark or "."
    try:
        return _label(result, decimal_mark)
    except ValueError as advice:
        raise row.error("answer", str(advice)) from None


def _is_working(text: str) -> bool:
    """Whether this is a worked solution, which as a label no answer would ever match."""
    is_long = len(_WORD.findall(text)) >= 3 or ("\n" in text and "\\begin" not in text)
    return is_long and not read_number(text)


@functools.lru_cache(65_536)
def _label(result: str, decimal_mark: DecimalMark | None) -> str:
    """A number in its plainest form, other results as they are, and "" for a gap or what no answer could match."""
    if _GAP.fullmatch(result) or len(result) > MAX_RESULT_LENGTH:
        return ""
    number, digits = read_number(result, decimal_mark or "."), without_units(result)
    if decimal_mark is None and (_MAYBE_THOUSANDS if number else _DIGITS_AND_MARKS).fullmatch(digits):
        raise ValueError(
            f"{digits} can be read in two ways. Set env_config.decimal_mark to ',' if this file writes one and a half "
            "as 1,5 and a thousand as 1.000, or to '.' if it writes 1.5 and 1,000."
        )
    if decimal_mark == "," and not number and _DIGITS_AND_MARKS.fullmatch(digits):
        raise ValueError(f"{digits} is no number where env_config.decimal_mark is ','. Correct one or the other.")
    return str(number) if number else result
