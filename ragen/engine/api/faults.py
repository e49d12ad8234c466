"""What a failed call means. Servers agree on little, so both the status and the words are read."""

import email.utils
import math
import re
import time
from collections.abc import Mapping
from enum import Enum, auto
from typing import Any


class Kind(Enum):
    UNREACHABLE = auto()
    BUSY = auto()
    """A rate limit, a time-out or a server's own error: the same request may succeed later, or elsewhere."""
    NOT_AN_API = auto()
    KEY = auto()
    CREDIT = auto()
    MODEL = auto()
    OVERFLOW = auto()
    REJECTED = auto()
    """This request is at fault."""


class Fault(Exception):
    """Its text is free of the key."""

    def __init__(self, kind: Kind, text: str, retry_after: float | None = None) -> None:
        super().__init__(text)
        self.kind, self.retry_after = kind, retry_after


_OVERFLOW = re.compile(
    r"context[ _](length|window|size|limit)|(prompt|input) is too long|maximum model length"
    r"|prompt has \d+ tokens|tokens \+ .?max_new_tokens|input tokens exceed",
    re.IGNORECASE,
)
_NO_CREDIT = re.compile(r"insufficient[ _](quota|balance)|credit balance", re.IGNORECASE)
_NO_MODEL = re.compile(
    r"model_not_(found|available)|model\b.{0,120}\bnot (exist|found)|(invalid|unknown) model|not a valid model"
    r"|(pinned to|server serves) ",
    re.IGNORECASE,
)
_UNSUPPORTED = re.compile(
    r"unsupported|not support|deprecated|unexpected|unknown|unrecognized|not (permitted|allowed)|may only|cannot both"
    r"|must be unset",
    re.IGNORECASE,
)


def kind_of(status: int, words: str) -> Kind:
    """
    >>> kind_of(429, "Rate limit reached").name, kind_of(429, "You exceeded your quota (insufficient_quota)").name
    ('BUSY', 'CREDIT')
    """
    if status == 402 or _NO_CREDIT.search(words):
        return Kind.CREDIT
    if status in (408, 409, 429):
        return Kind.BUSY
    if status == 413 or _OVERFLOW.search(words):
        return Kind.OVERFLOW
    if status >= 500:
        return Kind.BUSY
    if status < 400 or status == 405:
        return Kind.NOT_AN_API
    if status == 404 or (status != 401 and _NO_MODEL.search(words)):
        return Kind.MODEL
    return Kind.KEY if status in (401, 403) else Kind.REJECTED


def says_unsupported(fault: Fault, field: str) -> bool:
    """Whether the server takes no such field, as opposed to finding its value out of range."""
    return bool(_UNSUPPORTED.search(str(fault)) and re.search(rf"\b{field}\b", str(fault)))


def words_of(body: Any) -> str:
    """The message in an error's body, wherever this server puts it, with its code."""
    match body:
        case {"error": dict() | str() as inner} | {"detail": inner} | [dict() as inner]:
            return words_of(inner)
        case {"message": str(message), "code": str(code)}:
            return f"{message} ({code})"
        case {"message": str(message)}:
            return message
    return str(body or "")


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a server asks for, as a number or as a date."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        text = headers.get(name, "")
        try:
            seconds = float(text) * unit
        except ValueError:
            if (date := email.utils.parsedate_tz(text)) is None or date[0] > 9999:
                continue
            seconds = email.utils.mktime_tz(date) - time.time()
        if math.isfinite(seconds) and seconds > 0:
            return seconds
    return None
