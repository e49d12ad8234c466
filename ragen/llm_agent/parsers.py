"""Parsers: each takes a reply's text, or what the parser before it left, and returns the part that matters."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from ragen.rollout import END_THINK, THINK

ANSWER, END_ANSWER = "<answer>", "</answer>"


class Reading(NamedTuple):
    """What a parser may return in place of plain text or None, to add a reward or feedback of its own."""

    text: str | None
    reward: float = 0.0
    feedback: str = ""


class Parser:
    """A parser that can also write what it reads, which constraints and the solver's demonstrations need."""

    thinks = False
    """Whether the reply begins with a think block, which comes before `opening`."""
    opening = closing = ""
    ends_reply = False
    """Whether nothing that follows `closing` can change the answer, so that sampling may stop there."""
    feedback = ""
    """Shown to the model after a failure."""

    def __call__(self, text: str) -> str | None:
        raise NotImplementedError


class Standard(Parser):
    """RAGEN's own form: the first answer block, which with `thinks` must directly follow a think block.

    >>> Standard(thinks=True)("<think>Go round.</think> <answer>Up || Left</answer>")
    'Up || Left'
    """

    opening, closing, ends_reply = ANSWER, END_ANSWER, True

    def __init__(self, thinks: bool) -> None:
        self.thinks = thinks

    def __call__(self, text: str) -> str | None:
        if self.thinks:
            parts = re.split(rf"{END_THINK}\s*{ANSWER}", text.partition(THINK)[2], maxsplit=1)
        else:
            parts = text.split(ANSWER, maxsplit=1)
        answer, closed, _ = parts[-1].partition(END_ANSWER)
        return re.sub(r"</?(?:think|answer)>", "", answer) if closed and len(parts) == 2 else None


class ThinkPrefix(Parser):
    """What follows the think block that opens the text."""

    thinks = True
    feedback = f"Close your reasoning with {END_THINK}, and answer after it."

    def __call__(self, text: str) -> str | None:
        _, closed, rest = text.partition(END_THINK)
        return rest if closed and text.lstrip().startswith(THINK) else None


@dataclass
class XmlTag(Parser):
    """The content of the first `<tag>`. With `whole`, the text may hold nothing else."""

    tag: str = "answer"
    whole: bool = False

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[^\W\d][\w.-]*", self.tag):
            raise ValueError(f"tag is {self.tag!r}, but it must be a name with no brackets, such as move")
        self.opening, self.closing, self.ends_reply = f"<{self.tag}>", f"</{self.tag}>", not self.whole
        self.feedback = f"Put your answer between {self.opening} and {self.closing}" + (
            ", with nothing around them." if self.whole else "."
        )

    def __call__(self, text: str) -> str | None:
        before, _, rest = text.partition(self.opening)
        content, closed, after = rest.partition(self.closing)
        return content if closed and not (self.whole and (before + after).strip()) else None


class Boxed(Parser):
    r"""The content of the last `\boxed{...}`, with its braces balanced.

    >>> Boxed()(r"Not \boxed{2}, but \boxed{\frac{1}{2}}.")
    '\\frac{1}{2}'
    """

    opening, closing = "\\boxed{", "}"
    feedback = "Put your answer in \\boxed{}."

    def __call__(self, text: str) -> str | None:
        _, opened, rest = text.rpartition(self.opening)
        depth = 1
        for brace in re.finditer(r"\\.|[{}]", rest if opened else "", re.DOTALL):
            depth += {"{": 1, "}": -1}.get(brace[0], 0)
            if depth == 0:
                return rest[: brace.start()]
        return None


PARSERS = {"think": ThinkPrefix, "xml": XmlTag, "boxed": Boxed}
