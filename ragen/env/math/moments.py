"""Reads times of day and dates, which look like ratios and differences but are neither."""

import re
from typing import NamedTuple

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
