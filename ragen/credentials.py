"""Recognises credentials, by their names and by their forms, and keeps them out of messages."""

import os
import re
from collections.abc import Callable, Mapping

SHOWN = "<secret>"
MIN_CHARS = 6
"""A shorter value could be any word of a message."""

_NAME = re.compile(
    r"(^|_)(token|secret|credentials?|auth|authorization|cookies?)(_\d+)?$"
    r"|passw(or)?d|passphrase|(api|access|private|secret)_?key"
)
_OTHER_NAME = re.compile(r"_(env|var|file|path)$|(^|_)(bos|eos|pad|unk|sep|mask|start|stop|end)_token$")
_VAGUE_NAME = re.compile(r"(^|_)(key|token|secret|auth|pat)s?(_|$)")
_OPAQUE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+=-][\w+/=.-]{15,}")
# Each alternative has one group, which is the credential.
_IN_TEXT = re.compile(
    r"://(?:\$\{[^}]{0,200}\}|[^/\s:@{]){0,200}:(?!\d+/)(\S{1,500})@"
    r"|https?://([^/\s:@]{16,500})@"
    r"|[?&][\w-]{0,40}(?:token|key|secret|signature|sig)=([^&\s'\"]+)"
    r"|\b(?:password|pwd)=([^&;\s'\"]+)"
    r"|\b(?:authorization|x-api-key)['\"]?: *['\"]?(?:(?:bearer|basic|token) )?([^\s'\"]+)"
    r"|\bbearer ((?=\S{0,500}\d)[\w+/=.-]{8,})"
    r"|\b((?-i:(?:sk-|gh[pousr]_|github_pat_|glpat-|xox[abp]-)[\w-]{20,}|hf_[A-Za-z\d]{30,}|AKIA[A-Z\d]{16}))",
    re.IGNORECASE,
)
_known: dict[str, str] = {}


def is_credential(name: str, value: str) -> bool:
    """Whether a setting or a variable holds a credential. With a vague name such as `key`, the value decides.

    >>> [is_credential(name, "apple") for name in ("github_token", "X-Api-Key", "secret_word", "eos_token", "key")]
    [True, True, False, False, False]
    """
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|[- ]", "_", name).lower()
    if _OTHER_NAME.search(name) or not value:
        return False
    return bool(_NAME.search(name) or (_VAGUE_NAME.search(name) and _OPAQUE.fullmatch(value)))


def replace_credentials(text: str, replacement: Callable[[str], str]) -> str:
    """Replace the credentials that can be told by their form, such as a password in a URL or a header's value.

    >>> replace_credentials("postgres://me:hunter2@db/tasks", lambda _: "...")
    'postgres://me:...@db/tasks'
    """

    def replace(match: re.Match[str]) -> str:
        start, end = match.span(match.lastindex or 0)
        return text[match.start() : start] + replacement(text[start:end]) + text[end : match.end()]

    return _IN_TEXT.sub(replace, text)


def remember(shown: Mapping[str, str]) -> None:
    """From now on, `redact` also replaces each of these values by what it maps to."""
    _known.update(shown)


def redact(text: str) -> str:
    """Remove credentials from an error's text, which can quote any setting and goes into logs and trackers."""
    shown = _known | {
        value.strip(): f"${name}" for name, value in os.environ.items() if is_credential(name, value.strip())
    }
    for value in sorted((value for value in shown if len(value) >= MIN_CHARS), key=len, reverse=True):
        text = text.replace(value, shown[value])
    return replace_credentials(text, lambda found: found if found.startswith("$") else SHOWN)
