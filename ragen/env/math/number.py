"""Reads a plain number exactly, however a person, a spreadsheet or a model wrote it."""

import math
import re
from fractions import Fraction
from typing import NamedTuple

from ragen.env.math.config import DecimalMark
from ragen.env.math.notation import plain
from ragen.env.math.units import split_unit

MAX_LENGTH = 500
PLACES = 6
DIGITS = 5
"""A decimal stands for a value such as 1/3 if it has at least `PLACES` places and `DIGITS` significant digits."""
FLOAT_DIGITS = 15

_FRACTION = re.compile(
    r"(?:([0-9]+) )?([0-9]+) ?/ ?([0-9]+)|([0-9]+)? ?\\frac ?(?:\{ ?([0-9]+) ?\}|([0-9])) ?(?:\{ ?([0-9]+) ?\}|([0-9]))"
)
_DECIMAL = re.compile(
    r"(?=\.?[0-9])(?:[0-9]*|[1-9][0-9]{0,2}([, '])[0-9]{3}(?:\1[0-9]{3})*)(?:\.[0-9]*)?(?:[eE][+-]?[0-9]{1,3})?"
)
_REPEATING = re.compile(r"([0-9]*\.([0-9]*))\\(?:overline|bar) ?\{?([0-9]+)\}?")


class Number(NamedTuple):
    value: Fraction
    is_percent: bool

    def places(self) -> int | None:
        """How many decimals write it exactly, or None if they never end."""
        denominator = self.value.denominator
        twos = (denominator & -denominator).bit_length() - 1
        fives = round(math.log(denominator >> twos, 5))
        return max(twos, fives) if 5**fives << twos == denominator else None

    def __str__(self) -> str:
        """One spelling for each value: 72, 0.5, 1/3, 25%."""
        text = str(self.value)
        if places := self.places():
            whole, decimals = divmod(int(abs(self.value) * 10**places), 10**places)
            text = f"{'-' * (self.value < 0)}{whole}.{decimals:0{places}}"
        return text + "%" * self.is_percent


def without_units(text: str) -> str:
    r"""`text` without currency signs, degree signs and the words that follow a number.

    >>> without_units(r"\$1{,}000 \text{ per year}"), without_units("3 million")
    ('1,000', '3 million')
    """
    return split_unit(plain(text))[0]


def read_number(text: str, decimal_mark: DecimalMark = ".") -> Number | None:
    """None unless all of `text`, but for its unit, is one whole number, decimal, fraction or percentage."""
    if len(text) > MAX_LENGTH:
        return None
    text = without_units(text)
    return bare_number(text.translate(str.maketrans(".,", ",.")) if decimal_mark == "," else text)


def bare_number(text: str) -> Number | None:
    """As `read_number`, for a plain text with no unit."""
    sign, digits = -1 if text.startswith("-") else 1, re.sub(r"^[+-] ?|%$", "", text)
    if len(text) > MAX_LENGTH:
        return None
    if _DECIMAL.fullmatch(digits):
        value = Fraction(re.sub("[, ']", "", digits))
    elif repeating := _REPEATING.fullmatch(digits):
        start, fixed, period = repeating.groups()
        value = Fraction(f"0{start}0") + Fraction(int(period), 10 ** len(fixed) * (10 ** len(period) - 1))
    elif fraction := _FRACTION.fullmatch(digits):
        *whole, top, bottom = map(int, filter(None, fraction.groups()))
        if not bottom:
            return None
        value = sum(whole) + Fraction(top, bottom)
    else:
        return None
    return Number(sign * value, text.endswith("%"))


def same_value(given: Fraction, wanted: Fraction) -> bool:
    """Equal, or one is a decimal that stands for the other, which has more decimals than anyone writes."""
    return given == wanted or any(
        _is_endless(exact) and is_rounding(decimal, exact) for decimal, exact in ((given, wanted), (wanted, given))
    )


def is_rounding(decimal: Fraction, exact: Fraction) -> bool:
    """Whether `decimal` has enough digits, and all of them are right. Being small brings two values no closer."""
    written = Number(decimal, False).places()
    if not written or not exact:
        return False
    zeros = -1 - math.floor(math.log10(abs(exact.numerator)) - math.log10(exact.denominator))
    needed = max(PLACES, zeros + DIGITS)
    if written < needed - 2:  # a value has lost the zeros that ended it, as in 0.123400
        return False
    if FLOAT_DIGITS < written - zeros <= FLOAT_DIGITS + 2:  # a program printed it, and its last two digits are noise
        written = FLOAT_DIGITS + zeros - 1
    return abs(decimal - exact) * 2 * 10 ** max(written, needed) <= 1


def _is_endless(value: Fraction) -> bool:
    """Also true of what a program makes of such a value, as in 0.333333333333333."""
    places = Number(value, False).places()
    return places is None or (places > 2 * PLACES and abs(value) * 10**places >= 10 ** (FLOAT_DIGITS - 1))
