"""Decides whether a result equals a label."""

import functools
import re

from ragen.env.isolated import GaveUp, Helper
from ragen.env.math.number import Number, number_in_sentence, read_number, without_units

CPU_SECONDS = 2
PLACES = 6
"""A decimal stands for a label such as 1/3 if it is right to so many places. This is math-verify's default."""

_WORD = re.compile(r"(?<![\\a-z])(?!sqrt)[a-z]{3}", re.IGNORECASE)
_VERIFIER = ["ragen.env.math.symbolic:Verifier"]
_helper = Helper()


@functools.lru_cache(4096)
def is_right(result: str, label: str) -> bool:
    """Plain numbers are compared here. The rest goes to math-verify, in a process where it can do no harm."""
    if result == label:
        return True
    given, wanted = number_in_sentence(result), read_number(label)
    if given and wanted:
        return _same_number(given, wanted)
    if wanted and _WORD.search(without_units(result)):  # prose is common, and slow to parse
        return False
    is_exact = wanted is not None and wanted.places() is not None
    try:
        return _helper.call(_VERIFIER, "equal", [result, label, None if is_exact else PLACES], CPU_SECONDS)
    except GaveUp:
        return False


def _same_number(given: Number, wanted: Number) -> bool:
    """Where only one is a percentage, 25% is both 25 and 0.25, since datasets label it either way."""
    scales = [1] if given.is_percent == wanted.is_percent else [1, 100]
    for scale in scales:
        ours, theirs = (number.value / (scale if number.is_percent else 1) for number in (given, wanted))
        is_rounding = wanted.places() is None and given.places() and round(ours, PLACES) == round(theirs, PLACES) != 0
        if ours == theirs or is_rounding:
            return True
    return False
