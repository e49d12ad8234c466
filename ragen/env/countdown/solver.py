"""Finds an expression for a puzzle that needs multiplying or dividing."""

import functools
import itertools
from collections.abc import Iterator
from fractions import Fraction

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
        found = _Search().find(tuple(sorted(numbers)), Fraction(target))
    except _OutOfSteps:
        return None
    return found and found[1:-1]


class _Search:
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
