"""Parts a value from the units and the words that follow it, and says whether two results' units agree."""

import math
import re
from fractions import Fraction
from typing import NamedTuple

from ragen.env.math.notation import has_variables, has_words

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
