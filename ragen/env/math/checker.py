"""Decides whether an answer is right."""

import functools
import re
from typing import NoReturn

from ragen.env.isolated import GaveUp, Helper
from ragen.env.math.comparison import Asked, Comparison
from ragen.env.math.notation import plain, squeezed
from ragen.env.math.number import read_number
from ragen.env.math.statements import MAX_RESULT_LENGTH, stated_results

CPU_SECONDS = 2
MAX_LABEL_LENGTH = 2000
"""A longer label is matched as text."""

_TASK = r"(?i:compute|evaluate|simplify|calculate|expand|factor|find|whatis)(?i:the(?:valueof|expression))?:?"
_VERIFIER = ["ragen.env.math.symbolic:Verifier"]
_helper = Helper()


class _NeedsSympy(Exception):
    pass


class _NoFormulas:
    def same_formula(self, result: str, label: str) -> NoReturn:
        raise _NeedsSympy

    same_set = same_formula


def grade(answer: str, label: str, question: str = "") -> bool | None:
    """None if the answer states no result. Several results must all be right, or together be the label's list."""
    if answer.split() == label.split():
        return True
    results = stated_results(answer, max(MAX_RESULT_LENGTH, 2 * min(len(label), MAX_LABEL_LENGTH)))
    if not results:
        return None
    if len(label) > MAX_LABEL_LENGTH or all(_only_repeats(result, label, question) for result in results):
        return False
    asked = Asked.of(" ".join(question.split()))  # a no-break space or a line break may part a phrase
    if all(is_right(result, label, asked) for result in results):
        return True
    return len(results) > 1 and not read_number(label) and is_right(", ".join(results), label, asked)


@functools.lru_cache(4096)
def is_right(result: str, label: str, asked: int = 0) -> bool:
    """Numbers and words are compared here. With a formula, it is done in a process where that can do no harm."""
    try:
        return Comparison(Asked(asked), _NoFormulas()).is_right(result, label)
    except RecursionError:
        return False
    except _NeedsSympy:
        pass
    try:
        return _helper.call(_VERIFIER, "equal", [result, label, asked], CPU_SECONDS)
    except GaveUp:
        return False


def _only_repeats(result: str, label: str, question: str) -> bool:
    """Whether this is the very expression that the question asks to work out, which of course equals the label."""
    if read_number(result) or (written := squeezed(plain(result))) == squeezed(plain(label)):
        return False
    return re.search(rf"{_TASK}{re.escape(written)}(?:[.?]?$|\?|\.(?![0-9]))", squeezed(plain(question))) is not None
