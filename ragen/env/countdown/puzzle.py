"""A Countdown puzzle: its identity, its solution, and how one is generated."""

import itertools
import operator
import random
import re
from dataclasses import dataclass

from ragen.env.countdown.solver import search
from ragen.seeds import derive_seed

NUMBERS = range(1, 100)
TARGETS = range(10, 101)


@dataclass(frozen=True, slots=True)
class Puzzle:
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


def generate_puzzle(seed: int) -> Puzzle:
    """Three or four numbers, with a target that is a signed sum of them."""
    rng = random.Random(derive_seed("countdown", seed))
    count = rng.choice((3, 4))
    while True:
        numbers = tuple(rng.choices(NUMBERS, k=count))
        target = sum(rng.choice((1, -1)) * number for number in numbers)
        if target in TARGETS:
            return Puzzle(numbers, target)
