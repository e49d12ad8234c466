"""Reads a plain number exactly, however a person, a spreadsheet or a model wrote it."""

import re
from fractions import Fraction
from typing import NamedTuple

from ragen.env.math.config import DecimalMark

MAX_LENGTH = 200

_PLAIN_CHARACTERS = str.maketrans("\u2212\u2013\u2019\xa0\u2009\u202f", "--'   ")  # typeset minus signs and spaces
_PLAIN_CHARACTERS |= {code + 0xFEE0: code for code in range(ord("!"), ord("~"))}  # full-width forms
_DECORATION = re.compile(r"\\?[$€£¥₹]|(?<!\\)\\[!()\[\]]|(?:\^\s*\\circ|\^\{\\circ\}|°)[CF]?")
_TEXT = re.compile(r"\\(?:text(?:bf|rm)?|mathbf|mbox)\s*\{([^{}]*)\}(?:\^[23])?")
_SHORT_UNITS = "m|g|cm|mm|km|kg|mg|ml|ft|in|oz|lb|hr|mi|sq"
"""Any other letter or two after a number may be variables."""
_UNITS = re.compile(rf"(?<=[0-9%}}]) +(?:[a-z]{{3,}}|{_SHORT_UNITS})(?:[ /-][a-z]+)*$", re.IGNORECASE)
_QUALIFIER = re.compile(
    r"\b(?:or|and|to|not|maybe|perhaps|about|approx\w*|roughly|least|most|than|wrong|incorrect|plus|minus|times \w+"
    r"|no|never|cannot|over|under|above|below|nearly|almost|twice|double|am|pm"
    r"|squared|cubed|factorial|root|sqrt|sin|cos|tan|log|pi|half|halves|thirds?|fourths?|fifths?|negative|dozen"
    r"|zero|one|two|three|four|five|six|seven|eight|nine|ten|(?:hundred|thousand|[mb]illion|trillion)(?:th)?s?)\b",
    re.IGNORECASE,
)
"""Words that change a number, or doubt it."""
_LEAD_IN = re.compile(r"[A-Za-z] ?= ?|(?:[A-Za-z]+[,:]? ){2,}")
_FRACTION = re.compile(r"(?:([0-9]+) )?([0-9]+) ?/ ?([0-9]+)|([0-9]+)? ?\\[dt]?frac\{([0-9]+)\}\{([0-9]+)\}")
_DECIMAL = re.compile(
    r"(?=\.?[0-9])(?:[0-9]*|[1-9][0-9]{0,2}([, '])[0-9]{3}(?:\1[0-9]{3})*)(?:\.[0-9]*)?(?:[eE][+-]?[0-9]{1,2})?"
)


class Number(NamedTuple):
    value: Fraction
    is_percent: bool

    def places(self) -> int | None:
        """How many decimals write it exactly, or None if they never end."""
        denominator = self.value.denominator
        return next((count for count in range(denominator.bit_length()) if 10**count % denominator == 0), None)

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
    text = _DECORATION.sub("", text.translate(_PLAIN_CHARACTERS)).replace("{,}", ",").replace("\\%", "%")
    text = " ".join(_TEXT.sub(r" \1 ", re.sub(r"(?<!\\)\\[,; ]", " ", text)).split())
    text = re.sub(r" ?(?:%|per ?cent\b)", "%", text)
    units = _UNITS.search(text)
    return text[: units.start()] if units and not _QUALIFIER.search(units[0]) else text


def read_number(text: str, decimal_mark: DecimalMark = ".") -> Number | None:
    """None unless all of `text` is one whole number, decimal, fraction or percentage."""
    if len(text) > MAX_LENGTH:
        return None
    text = without_units(text)
    if decimal_mark == ",":
        text = text.translate(str.maketrans(".,", ",."))
    sign = -1 if text.startswith("-") else 1
    digits = re.sub(r"^[+-] ?|%$", "", text)
    if _DECIMAL.fullmatch(digits):
        return Number(sign * Fraction(re.sub("[, ']", "", digits)), text.endswith("%"))
    if fraction := _FRACTION.fullmatch(digits):
        *whole, top, bottom = map(int, filter(None, fraction.groups()))
        return Number(sign * (sum(whole) + Fraction(top, bottom)), text.endswith("%")) if bottom else None
    return None


def number_in_sentence(text: str) -> Number | None:
    """As `read_number`, but also the number of "She sold 72 clips" or "x = 72"."""
    lead_in = _LEAD_IN.match(text)
    return read_number(text[lead_in.end() :] if lead_in and not _QUALIFIER.search(lead_in[0]) else text)
