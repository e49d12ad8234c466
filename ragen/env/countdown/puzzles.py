"""Countdown puzzles: how one is solved, generated from a seed, or loaded from a user's table."""

import functools
import itertools
import logging
import operator
import random
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

from ragen.env.data import Column, Dataset, Row, TaskPool, once_per_process
from ragen.errors import DataError
from ragen.seeds import derive_seed

MAX_STEPS = 200_000
"""Enough to try every expression of six numbers."""

Numbers = tuple[int, ...]


class _OutOfSteps(Exception):
    pass


@functools.lru_cache(1024)
def search(numbers: Numbers, target: int) -> str | None:
    """None if there is no solution, or if none turns up in `MAX_STEPS`.

    >>> search((3, 3, 8, 8), 24)
    '8 / (3 - (8 / 3))'
    """
    try:
        found = _ExpressionSearch().find(tuple(sorted(numbers)), Fraction(target))
    except _OutOfSteps:
        return None
    return found and found[1:-1]


class _ExpressionSearch:
    def __init__(self) -> None:
        self._steps = 0
        self.values = functools.cache(self._values)

    def find(self, numbers: Numbers, target: Fraction) -> str | None:
        """The last operation joins two parts. Each value of the smaller part settles what the larger has to make."""
        if len(numbers) <= 3:
            return self.values(numbers).get(target)
        for small, large in _splits(numbers):
            for value, text in self.values(small).items():
                if value == target == 0:
                    return f"({text} * ({' + '.join(map(str, large))}))"
                needs = [("{} + {}", target - value), ("{} - {}", value - target), ("{1} - {0}", value + target)]
                if value and target:
                    needs += [("{} * {}", target / value), ("{} / {}", value / target), ("{1} / {0}", value * target)]
                elif value:
                    needs.append(("{} * {}", target))
                for form, needed in needs:
                    self._step()
                    if rest := self.find(large, needed):
                        return f"({form.format(text, rest)})"
        return None

    def _values(self, numbers: Numbers) -> dict[Fraction, str]:
        """One expression for each value that these numbers can make."""
        if len(numbers) == 1:
            return {Fraction(numbers[0]): str(numbers[0])}
        values: dict[Fraction, str] = {}
        for small, large in _splits(numbers):
            for pair in itertools.product(self.values(small).items(), self.values(large).items()):
                self._step()
                for (a, left), (b, right) in (pair, pair[::-1]):
                    for sign, value in {"+": a + b, "-": a - b, "*": a * b, **({"/": a / b} if b else {})}.items():
                        values.setdefault(value, f"({left} {sign} {right})")
        return values

    def _step(self) -> None:
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise _OutOfSteps


def _splits(numbers: Numbers) -> Iterator[tuple[Numbers, Numbers]]:
    for size in range(1, len(numbers) // 2 + 1):
        for chosen in itertools.combinations(range(len(numbers)), size):
            yield tuple(numbers[at] for at in chosen), tuple(n for at, n in enumerate(numbers) if at not in chosen)


NUMBERS = range(1, 100)
TARGETS = range(10, 101)


@dataclass(frozen=True, slots=True)
class CountdownPuzzle:
    numbers: tuple[int, ...]
    target: int

    def key(self) -> str:
        """The same for every order of the numbers."""
        return f"{sorted(self.numbers)} -> {self.target}"

    def solution(self) -> str | None:
        return self.signed_sum() or search(self.numbers, self.target)

    def signed_sum(self) -> str | None:
        """An expression that reaches the target by adding and subtracting alone, if there is one."""
        for signs in itertools.product((1, -1), repeat=len(self.numbers)):
            if sum(map(operator.mul, signs, self.numbers)) == self.target:
                terms = sorted(zip(signs, self.numbers, strict=True), reverse=True)
                return " ".join(f"{'+' if sign > 0 else '-'} {number}" for sign, number in terms).removeprefix("+ ")
        return None

    def uses_its_numbers(self, text: str) -> bool:
        """Whether the runs of digits in `text` are the puzzle's numbers, each once."""
        # Compared as text, because `int` raises on a run of thousands of digits.
        written = [digits.lstrip("0") or "0" for digits in re.findall(r"[0-9]+", text)]
        return sorted(written) == sorted(map(str, self.numbers))


def generate_puzzle(seed: int) -> CountdownPuzzle:
    """Three or four numbers, with a target that is a signed sum of them."""
    rng = random.Random(derive_seed("countdown", seed))
    count = rng.choice((3, 4))
    while True:
        numbers = tuple(rng.choices(NUMBERS, k=count))
        target = sum(rng.choice((1, -1)) * number for number in numbers)
        if target in TARGETS:
            return CountdownPuzzle(numbers, target)


log = logging.getLogger(__name__)

MAX_NUMBERS = 10
"""The search for a signed sum doubles with each number."""
MAX_DIGITS = 12

_NUMBER = re.compile(r"[+-]?[0-9]+([.,][0-9]*)?([eE][+-]?[0-9]{1,2})?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")


@once_per_process
def load_puzzles(dataset: Dataset, signed_sums_only: bool = False) -> TaskPool[CountdownPuzzle]:
    puzzles = [_puzzle_of(row) for row in dataset.rows(Column("nums", ("numbers",)), Column("target"))]
    kept = [puzzle for puzzle in puzzles if not signed_sums_only or puzzle.signed_sum() is not None]
    if not kept:
        raise DataError(
            f"{dataset}: + and - alone solve none of the {len(puzzles)} rows read. "
            "Remove env_config.signed_sums_only, or raise env_config.max_instances if the file has more rows."
        )
    if signed_sums_only:
        log.info("%s: kept the %d of %d puzzles that + and - can solve.", dataset, len(kept), len(puzzles))
    return TaskPool(kept, CountdownPuzzle.key, source=str(dataset))


def _puzzle_of(row: Row) -> CountdownPuzzle:
    numbers = tuple(_whole_number(item, row, "nums") for item in _items(row.cells["nums"]))
    if re.search(r"\d,0\d\d", str(row.cells["nums"])):
        raise row.error("nums", "A comma parts the numbers, so write them with no thousands separator.")
    if not 2 <= len(numbers) <= MAX_NUMBERS or min(numbers) < 0:
        raise row.error("nums", f"Give 2 to {MAX_NUMBERS} numbers, none negative, such as [44, 19, 35].")
    return CountdownPuzzle(numbers, _whole_number(row.cells["target"], row, "target"))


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
