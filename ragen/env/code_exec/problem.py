"""A programming problem and its hidden tests."""

from dataclasses import dataclass
from typing import NamedTuple


class Case(NamedTuple):
    stdin: str
    expected: str


@dataclass(frozen=True)
class Problem:
    question: str
    cases: tuple[Case, ...]
    solutions: tuple[str, ...] = ()
    starter_code: str = ""

    def key(self) -> str:
        """A question is one task, however it is spaced and whatever tests come with it."""
        return " ".join(self.question.split())

    def text(self) -> str:
        return f"{self.question}\n\nStart from this code:\n{self.starter_code}" if self.starter_code else self.question
