"""Reads the values that an answer can be: a time of day, a date, a unit, or an exact number.

Times and dates look like ratios and differences, but are neither. Numbers are read however a person, a spreadsheet or
a model wrote them.
"""

import math
import re
from fractions import Fraction
from typing import Literal, NamedTuple

from ragen.env.math.notation import has_variables, has_words, plain

_TIME = re.compile(
    r"([0-9]{1,2})(?: ?: ?([0-5][0-9])(?: ?: ?([0-5][0-9]))?)? ?(?:([ap])(?:\. ?)?m\.?|(o'clock))?", re.IGNORECASE
)
_MONTHS = "january february march april may june july august september october november december"
_DAY = r"(?P<day>[0-9]{1,2})(?: ?\^?[ {]*(?:st|nd|rd|th)[ }]*)?"
_MONTH, _YEAR = r"(?P<month>[a-z]{3,9})\.?", r"(?: ?,? (?P<year>[0-9]{4}))?"
_DATES = [
    re.compile(form, re.IGNORECASE)
    for form in (
        rf"{_MONTH} {_DAY}{_YEAR}",
        rf"(?:the )?{_DAY}(?: of)? {_MONTH}{_YEAR}",
        r"(?P<year>[0-9]{4})[-/](?P<month>[0-9]{1,2})[-/](?P<day>[0-9]{1,2})",
        r"(?P<month>[0-9]{1,2})[-/.](?P<day>[0-9]{1,2})[-/.](?P<year>[0-9]{4})",
    )
]


class Time(NamedTuple):
    hour: int
    minute: int
    second: int
    half: str
    """The first letter of am or pm, or empty where it is not said."""

    def agrees(self, other: "Time") -> bool:
        """4:30 agrees with 4:30 pm, which agrees with 16:30. Times may be durations, so 4:30 is not 16:30."""
        if (self.minute, self.second) != (other.minute, other.second):
            return False
        if self.half and other.half:
            return self == other
        return other.hour in self._hours() or self.hour in other._hours()

    def _hours(self) -> set[int]:
        if not self.half:
            return {self.hour}
        return {self.hour, self.hour % 12 + (12 if self.half == "p" else 0)}


class Date(NamedTuple):
    month: int
    day: int
    year: int | None

    def agrees(self, other: "Date") -> bool:
        return self[:2] == other[:2] and (self.year == other.year or None in (self.year, other.year))


def read_time(text: str) -> Time | None:
    time = _TIME.fullmatch({"noon": "12 pm", "midnight": "12 am"}.get(text.lower(), text))
    if not time or not any(time.groups()[1:]) or int(time[1]) > 24:
        return None
    return Time(int(time[1]), int(time[2] or 0), int(time[3] or 0), (time[4] or "").lower())


def read_date(text: str) -> Date | None:
    """In 1/2/2026 the month is taken to be first. Two such dates then agree if they are written in the same order."""
    for date in filter(None, (form.fullmatch(text) for form in _DATES)):
        named = (number for number, name in enumerate(_MONTHS.split(), 1) if name.startswith(date["month"].lower()))
        if month := int(date["month"]) if date["month"].isdigit() else next(named, 0):
            return Date(month, int(date["day"]), int(date["year"]) if date["year"] else None)
    return None


QUALIFIER = re.compile(
    r"\b(?:or|and|to|not|maybe|perhaps|possibly|about|approx\w*|roughly|least|most|than|wrong|incorrect|plus|minus"
    r"|no|never|cannot|over|under|above|below|nearly|almost|twice|double|am|pm|except|but|between|times \w+"
    r"|squared|cubed|factorial|sqrt|sin|cos|tan|log|ln|pi|half|halves|thirds?|fourths?|fifths?|negative|dozen"
    r"|(?:square|cube|root|quarter|multiple|factor|divisor|power|inverse|reciprocal)s? of|root"
    r"|(?:six|seven|eigh|nin|ten)ths?"
    r"|zero|one|two|three|four|five|six|seven|eight|nine|ten|(?:hundred|thousand|[mb]illion|trillion)(?:th)?s?)\b",
    re.IGNORECASE,
)
"""Words that change a number, or doubt it."""

_MEASURES = {
    "length": {
        "m meter metre": "1",
        "km kilometer kilometre": "1000",
        "cm centimeter centimetre": "0.01",
        "mm millimeter millimetre": "0.001",
        "nm nanometer nanometre": "1e-9",
        "in inch inches": "0.0254",
        "ft foot feet": "0.3048",
        "yd yard": "0.9144",
        "mi mile": "1609.344",
    },
    "mass": {
        "g gram": "1",
        "kg kilogram kilo": "1000",
        "mg milligram": "0.001",
        "lb pound": "453.59237",
        "oz ounce": "28.349523125",
    },
    "time": {
        "s sec second": "1",
        "ms millisecond": "0.001",
        "min minute": "60",
        "h hr hour": "3600",
        "day": "86400",
        "week": "604800",
    },
    "months": {"month": "1", "yr year": "12"},
    "volume": {"liter litre": "1", "ml milliliter millilitre": "0.001", "gal gallon": "3.785411784"},
    "dollars": {"dollar usd": "1", "cent": "0.01"},
    "energy": {"joule": "1", "kj kilojoule": "1000", "ev": "1.602176634e-19"},
    "power": {"watt": "1", "kw kilowatt": "1000"},
    "frequency": {"hz hertz": "1", "khz": "1000", "mhz": "1000000"},
    "pressure": {"pa pascal": "1", "kpa": "1000"},
    **{name: {name: "1"} for name in ("euro", "yen", "rupee", "newton", "volt", "ampere", "kelvin")},
    "celsius": {"celsius": "1"},
    "fahrenheit": {"fahrenheit": "1"},
    "degrees": {"degree deg": "1"},
    "radians": {"radian rad": "1"},
}
_UNITS = {
    name: (dimension, Fraction(size))
    for dimension, sizes in _MEASURES.items()
    for names, size in sizes.items()
    for name in names.split()
}
_SIGNS = {"$": "dollars", "€": "euros", "£": "pounds", "¥": "yen", "₹": "rupees"}
_SIGNS |= {"°C": "degrees celsius", "°F": "degrees fahrenheit", "°": "degrees"}
_SIGN = re.compile(r"[$€£¥₹]|° ?[CF]\b|°")
_ABBREVIATIONS = {"mph": "mile per hour", "kph": "km per hour", "kmh": "km per hour", "sq": "square", "cu": "cubic"}
_POWER = r"(?: ?\^ ?\{? ?-?[1-4] ?\}?| squared| cubed)?"
_TAIL = re.compile(
    rf"(?:(?<=[0-9%}})]) |(?<=\\pi) |(?<=[0-9])(?=(?:[ckm]m|kg|ml|ft|mph|lbs?)\b))([a-z]+)\.?{_POWER}"
    rf"(?:(?: ?(?:/|\\cdot) ?[a-z]+|[ -](?:[a-z]{{2,}}|[am](?= [a-z]{{2}}|$| ?[/^])|s(?= ?\^)))\.?{_POWER})*$",
    re.IGNORECASE,
)
_FILLERS = frozenset({"the", "of", "in", "on", "at", "for", "all", "total", "altogether", "unit", "there", "are"})


class _Unit(NamedTuple):
    powers: dict[str, int]
    """By dimension."""
    sizes: dict[str, Fraction]
    words: set[str]
    """Those that are no measure, such as "east" and "apples"."""


def split_unit(text: str) -> tuple[str, str]:
    """A plain text's value, and its unit in words.

    >>> split_unit("$1,000 per year"), split_unit("3 million"), split_unit("n + 2 m")
    (('1,000', 'dollars per year'), ('3 million', ''), ('n + 2 m', ''))
    """
    signs = [_SIGNS[sign.replace(" ", "")] for sign in _SIGN.findall(text)[:1]]
    text = " ".join(_SIGN.sub("", text).split())
    if tail := _TAIL.search(text):
        value, first = text[: tail.start()], tail[1].lower()
        is_known = first in _ABBREVIATIONS or (_known(first) and first not in ("s", "h"))
        # After a formula with variables, a letter or two are more of them.
        is_unit = has_words(first) if len(first) > 2 and not is_known else is_known
        is_unit = is_unit and (len(first) > 2 or not has_variables(value)) and tail[1] not in ("M", "G")
        # These words change a number that they follow directly, but not in "5 cm squared" or "5 clips to friends".
        harmless = r"(?<=[a-z]) (?:squared|cubed|and|to)\b" if is_known else r"(?<=[a-z]) (?:and|to)\b"
        if is_unit and not QUALIFIER.search(re.sub(harmless, "", tail[0])):
            return value, " ".join([*signs, tail[0].strip()])
    return text, " ".join(signs)


def conversion(given: str, wanted: str) -> Fraction | None:
    """What turns a value in the `given` unit into one in the `wanted` unit, or None if the two disagree.

    Either may leave things out, so "dollars" agrees with "dollars per hour", and no unit agrees with any.
    """
    ours, theirs = _read(given), _read(wanted)
    for one, other in ((ours.powers.items(), theirs.powers.items()), (ours.words, theirs.words)):
        if not (one <= other or other <= one):
            return None
    shared = ours.sizes.keys() & theirs.sizes.keys()
    return math.prod((ours.sizes[dimension] / theirs.sizes[dimension] for dimension in shared), start=Fraction(1))


def _known(word: str) -> tuple[str, Fraction] | None:
    return _UNITS.get(word) or (_UNITS.get(word.removesuffix("s")) if len(word) > 2 else None)


def _read(text: str) -> _Unit:
    text = re.sub(r"[a-z]+", lambda word: _ABBREVIATIONS.get(word[0], word[0]), text.lower())
    text = text.replace(" squared", "^2").replace(" cubed", "^3").replace("\\cdot", " ")
    text = re.sub(r"(?<!square)(?<!cubic) in\b", "", text)  # after another word, it is no inch
    unit, sign, power, seen = _Unit({}, {}, set()), 1, 1, set()
    for word, exponent in re.findall(r"([a-z]+|/)(?:[. ]*\^[ {]*(-?[0-9]))?", text):
        if word in ("/", "per", "a", "an", "each", "every"):
            sign = -1
        elif word in ("square", "cubic"):
            power = 2 if word == "square" else 3
        elif known := _known(word):
            (dimension, size), times, power = known, sign * int(exponent or power), 1
            if (known, times) not in seen:  # "$5 dollars" names its unit twice
                seen.add((known, times))
                unit.powers[dimension] = unit.powers.get(dimension, 0) + times
                unit.sizes[dimension] = unit.sizes.get(dimension, Fraction(1)) * size**times
        elif word.removesuffix("s") not in _FILLERS:
            unit.words.add(re.sub(r"e?s$|e$", "", word))
    return unit


DecimalMark = Literal[".", ","]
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
