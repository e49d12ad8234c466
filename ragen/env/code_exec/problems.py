"""A programming problem with its hidden tests, and how problems are loaded from a table in the APPS format."""

import json
import logging
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

from ragen.env.data import Column, Dataset, Row, TaskPool, once_per_process
from ragen.errors import DataError


class Case(NamedTuple):
    """One test: what the program reads, and what it must print."""

    stdin: str
    expected: str


@dataclass(frozen=True)
class CodeProblem:
    question: str
    cases: tuple[Case, ...]
    solutions: tuple[str, ...] = ()
    starter_code: str = ""

    def key(self) -> str:
        """A question is one task, however it is spaced and whatever tests come with it."""
        return " ".join(self.question.split())

    def text(self) -> str:
        return f"{self.question}\n\nStart from this code:\n{self.starter_code}" if self.starter_code else self.question


log = logging.getLogger(__name__)

MAX_SOLUTIONS = 5
"""A row can have hundreds, and `solve()` tries each that is kept."""

_COLUMNS = (
    Column("question"),
    Column("input_output"),
    Column("solutions", optional=True),
    Column("starter_code", optional=True),
)
_TESTS_ADVICE = 'Write it as {"inputs": [...], "outputs": [...]}, where each item is text or a list of lines.'


class _Skip(Exception):
    """A kind of row that APPS has, but that cannot be judged here. The text completes "skipped 3 ..."."""


@once_per_process
def load_problems(dataset: Dataset, difficulties: tuple[str, ...] = ()) -> TaskPool[CodeProblem]:
    problems: list[CodeProblem] = []
    skipped: Counter[str] = Counter()
    wanted, first_lost = {name.casefold() for name in difficulties}, None
    for row in dataset.rows(*_COLUMNS, Column("difficulty", optional=not wanted)):
        if wanted and (difficulty := row.text("difficulty", required=False).casefold()) not in wanted:
            skipped[f"of difficulty '{difficulty}'"] += 1
            continue
        try:
            problems.append(_problem_of(row))
        except _Skip as skip:
            skipped[str(skip)] += 1
            first_lost = first_lost or row.where
    reasons = ", ".join(f"{count} {reason}" for reason, count in skipped.most_common(10)) or "none"
    if not problems:
        raise DataError(
            f"{dataset} has no usable row: skipped {reasons}. Give rows with tests on standard input and output, "
            "and check env_config.difficulties and max_instances."
        )
    weak = sum(len({case.expected.strip() for case in problem.cases}) == 1 for problem in problems)
    news = f"kept {len(problems)} problems, of which printing a constant solves {weak}; skipped {reasons}."
    if first_lost:
        log.warning("%s is the first row that cannot be judged: %s", first_lost, news)
    else:
        log.info("%s: %s", dataset, news)
    return TaskPool(problems, CodeProblem.key, source=str(dataset))


def _problem_of(row: Row) -> CodeProblem:
    cases = _cases(row)
    solutions = _decoded(row, "solutions") or []
    if not isinstance(solutions, list) or not all(isinstance(solution, str) for solution in solutions):
        raise row.error("solutions", "Write it as a list of programs.")
    starter_code = row.text("starter_code", required=False)
    return CodeProblem(row.text("question"), cases, tuple(solutions[:MAX_SOLUTIONS]), starter_code)


def _cases(row: Row) -> tuple[Case, ...]:
    if not (tests := _decoded(row, "input_output")):
        raise _Skip("with no tests")
    if not isinstance(tests, dict):
        raise row.error("input_output", _TESTS_ADVICE)
    if tests.get("fn_name"):
        raise _Skip("call-based (fn_name)")
    inputs, outputs = tests.get("inputs"), tests.get("outputs")
    if not isinstance(inputs, list) or not isinstance(outputs, list):
        raise row.error("input_output", _TESTS_ADVICE)
    if len(inputs) != len(outputs):
        raise _Skip("with unequal numbers of inputs and outputs")
    if not inputs:
        raise _Skip("with no tests")
    return tuple(Case(_text(given, row), _text(wanted, row)) for given, wanted in zip(inputs, outputs, strict=True))


def _decoded(row: Row, column: str) -> Any:
    """As `Row.structure`, but numbers stay as written: Python refuses long integers, and would turn 1.50 into 1.5."""
    cell = row.cells.get(column)
    if not isinstance(cell, str):
        return None if cell != cell else cell  # a table library stores a gap as NaN
    try:
        return json.loads(cell, parse_int=str, parse_float=str) if cell.strip() else None
    except (ValueError, RecursionError) as error:
        raise row.error(column, f"Write it as JSON ({error}).") from None


def _text(item: object, row: Row) -> str:
    """Text, a number, or a list of lines, where a line may be a list of words."""
    if isinstance(item, list):
        lines = (line if isinstance(line, list) else [line] for line in item)
        return "".join(" ".join(_word(word, row) for word in words).removesuffix("\n") + "\n" for words in lines)
    return _word(item, row)


def _word(item: object, row: Row) -> str:
    if not isinstance(item, str | int | float):
        raise row.error("input_output", _TESTS_ADVICE)
    return str(item).replace("\r\n", "\n")
