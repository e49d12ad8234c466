"""A math problem and its identity."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Problem:
    question: str
    label: str
    """The right result: a number in its plainest form, or LaTeX."""
    original: str = ""
    """The question that this one rephrases, if any."""
    unit: str = ""
    """What followed a label that is a number. An answer may leave it out, but not contradict it."""

    def full_label(self) -> str:
        return f"{self.label} {self.unit}".rstrip()

    def key(self) -> str:
        return " ".join(self.question.split())

    def family(self) -> str:
        """The same for all rephrasings of a question, so that they are held out together."""
        return " ".join((self.original or self.question).split())
