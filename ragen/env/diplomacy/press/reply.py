"""Reads a reply of a negotiation round. Wherever a reply could mean two things, the one that sends less is taken."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_PRIVATE_NAMES = ("analysis", "think", "thinking", "memory", "goals", "diary")
_HARMLESS = (*_PRIVATE_NAMES, "/message", "/negotiation")
_PRIVATE = "|".join(_PRIVATE_NAMES)
_TAG = re.compile(rf"<(?P<name>/?(?:{_PRIVATE}|negotiation|message))\b(?P<attributes>[^<>]*)>?", re.IGNORECASE)
_PRIVATE_OPENING = re.compile(rf"<({_PRIVATE})\b", re.IGNORECASE)
_ANY_TAG = re.compile(r"<[\s/]*[A-Za-z]")
_ATTRIBUTE = re.compile(r"""(?<!\S)(to|type|order|avoid)\s*=\s*["']([^"']*)["']""", re.IGNORECASE)
MAX_BLOCKS = 200
"""Far more than a reply needs. It keeps the time for any text linear."""


class Draft(NamedTuple):
    """A message as it was written. Nothing in it has been checked."""

    attributes: dict[str, str]
    text: str

    @property
    def type(self) -> str:
        return self.attributes.get("type", "").lower()


class Reply(NamedTuple):
    drafts: list[Draft] | None
    """None where the reply has no whole `<negotiation>` block, or leaves a block unclosed."""
    goals: str
    diary: str


def read_reply(reply: str) -> Reply:
    """
    >>> read_reply('<diary><message to="ALL">no</message></diary><negotiation></negotiation>')
    Reply(drafts=[], goals='', diary='<message to="ALL">no</message>')
    """
    notes = {"goals": "", "diary": ""}
    pending: list[Draft] | None = None
    drafts: list[Draft] | None = None
    for name, attributes, body in _blocks(reply):
        if name in notes:
            notes[name] = body
        elif name == "negotiation":
            drafts, pending = None, []
        elif name == "message" and pending is not None:
            # A tag in the text may open what was meant for other eyes, after a forgotten </message>.
            pending.append(Draft(_read_attributes(attributes), _ANY_TAG.split(body, maxsplit=1)[0]))
        elif name == "/negotiation" and pending is not None:
            drafts, pending = pending, None
        elif name not in _HARMLESS:
            # After a tag that is out of place, all before it may be private: the prompt may have opened <think>.
            drafts = pending = None
    return Reply(drafts, notes["goals"], notes["diary"])


def _blocks(reply: str) -> Iterator[tuple[str, str, str]]:
    """The name, attributes and body of each tag that is not in another's body.

    As in the form, a body is free text that only its own closing tag ends. `<negotiation>` has tags, not a body.
    An unclosed block, or one too many, comes last, with no name.
    """
    position = 0
    for _ in range(MAX_BLOCKS):
        if not (tag := _TAG.search(reply, position)):
            return
        name, position, body = tag["name"].lower(), tag.end(), ""
        if not (name.startswith("/") or name == "negotiation" or tag[0].endswith("/>")):
            closing = f"</{tag['name']}>"
            end = reply.find(closing, position)
            if end < 0:
                break
            body, position = reply[position:end], end + len(closing)
            if name == "message":
                position = max(position, _end_of_private_blocks(reply, tag.end(), end))
        yield name, tag["attributes"], body
    yield "", "", ""


def _end_of_private_blocks(reply: str, start: int, end: int) -> int:
    """Where the private blocks that open in a message close: the `</message>` that seemed to end it may be theirs."""
    last_openings = {tag[1].lower(): tag for tag in _PRIVATE_OPENING.finditer(reply, start, end)}
    return max((reply.find(f"</{tag[1]}>", tag.end()) + 1 for tag in last_openings.values()), default=0)


def _read_attributes(text: str) -> dict[str, str]:
    """Values are in capitals, with single spaces. A tag that gives an attribute twice has none."""
    pairs = _ATTRIBUTE.findall(text)
    attributes = {key.lower(): " ".join(value.upper().split()) for key, value in pairs}
    return attributes if len(attributes) == len(pairs) else {}
