"""What a failed call means. Servers agree on little, so both the status and the words are read."""

import email.utils
import math
import re
import time
from collections.abc import Mapping
from enum import Enum, auto
from typing import Any


class FaultKind(Enum):
    UNREACHABLE = auto()
    BUSY = auto()
    """A rate limit, a time-out or a server's own error: the same request may succeed later, or elsewhere."""
    NOT_AN_API = auto()
    KEY = auto()
    CREDIT = auto()
    MODEL = auto()
    OVERFLOW = auto()
    CUT_OFF = auto()
    """The model reached `max_tokens`, and the server reports that as an error in place of the reply."""
    REJECTED = auto()
    """This request is at fault."""


class Fault(Exception):
    """Its text is free of the key."""

    def __init__(self, kind: FaultKind, text: str, retry_after: float | None = None, words: str = "") -> None:
        """`words` are the part of `text` that the server said."""
        super().__init__(text)
        self.kind, self.retry_after, self.words = kind, retry_after, words


_OVERFLOW = re.compile(
    r"context[ _](length|window|size|limit)|(prompt|input) is too long|maximum model length"
    r"|prompt has \d+ tokens|tokens \+ .?max_new_tokens|input tokens exceed",
    re.IGNORECASE,
)
_CUT_OFF = re.compile(r"(max_\w*tokens|output limit)\b.{0,40}\b(was|were|been) reached", re.IGNORECASE)
_RATE_LIMIT = re.compile(r"rate[ _]limit|(tokens|requests)[ -]per[ -](sec|min|hour|day)|\b[TR]P[MD]\b", re.IGNORECASE)
_NO_TOOLS = re.compile(r"support tool|tools param", re.IGNORECASE)
_ABOUT_TOOLS = re.compile(r"\btool|function.call|signature|reasoning_content", re.IGNORECASE)
_NO_CREDIT = re.compile(r"insufficient[ _](quota|balance)|credit balance", re.IGNORECASE)
_NO_MODEL = re.compile(
    r"model_not_(found|available)|model\b.{0,120}\bnot (exist|found)|(invalid|unknown) model|not a valid model"
    r"|(pinned to|server serves) |supported (API )?model names|model\b.{0,120}\b(decommissioned|retired)",
    re.IGNORECASE,
)
_UNSUPPORTED = re.compile(
    r"unsupported|not support|deprecated|unexpected|unknown|unrecognized|not (permitted|allowed)|may only|cannot both"
    r"|(must be|or) unset|only [\d.]+ is (allowed|supported)|must be (exactly |set to )?[\d.]+( for| when| \(|$)",
    re.IGNORECASE,
)


def kind_of(status: int, words: str) -> FaultKind:
    """
    >>> kind_of(429, "Rate limit reached").name, kind_of(429, "You exceeded your quota (insufficient_quota)").name
    ('BUSY', 'CREDIT')
    """
    if status == 402 or _NO_CREDIT.search(words):
        return FaultKind.CREDIT
    if status in (408, 409, 429) or _RATE_LIMIT.search(words):  # Groq answers 413 for its cap on tokens a minute
        return FaultKind.BUSY
    if _CUT_OFF.search(words):
        return FaultKind.CUT_OFF
    if _NO_TOOLS.search(words):  # OpenRouter answers 404, and llama.cpp 500
        return FaultKind.REJECTED
    if status == 413 or _OVERFLOW.search(words):
        return FaultKind.OVERFLOW
    if status >= 500:
        return FaultKind.BUSY
    if status < 400 or status == 405:
        return FaultKind.NOT_AN_API
    if status in (404, 410) or (status != 401 and _NO_MODEL.search(words)):
        return FaultKind.MODEL
    return FaultKind.KEY if status in (401, 403) else FaultKind.REJECTED


def says_unsupported(fault: Fault, field: str) -> bool:
    """Whether the server takes no such field or only one value of it, as opposed to finding it out of range."""
    return bool(_UNSUPPORTED.search(fault.words) and re.search(rf"\b{field}\b", fault.words, re.IGNORECASE))


def is_about_tools(fault: Fault) -> bool:
    """Whether the server objects to the request's tools, or to an earlier call and the thinking that came with it."""
    return bool(_ABOUT_TOOLS.search(fault.words))


def refuses_thinking_text(cause: str | None) -> bool:
    """Newer Claude models do not write their reasoning into a reply, and give this as the category of the refusal."""
    return "reasoning_extraction" in (cause or "").lower()


def words_of(body: Any) -> str:
    """The message in an error's body, wherever this server puts it, with its code."""
    match body:
        case {"error": dict() | str() as inner} | {"detail": inner} | [dict() as inner]:
            return words_of(inner)
        case {"message": str(message), "metadata": {"raw": raw}}:  # a gateway, with its provider's own words
            return f"{message}: {words_of(raw)}"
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
