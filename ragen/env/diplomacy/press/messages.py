"""The reply of a negotiation round: reading it, turning its drafts into messages, and the form that it must have.

A reply mixes private notes with messages. Wherever it could be read in two ways, the one that sends less is taken.
"""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from ragen.env.diplomacy.board import DiplomacyBoard
from ragen.env.diplomacy.press.config import DiplomacyPressEnvConfig
from ragen.env.diplomacy.press.promises import AVOID, ORDER, Pledge, living, possible_pledges
from ragen.env.forms import Form, FreeText, OneOf, Part, Repeat

_PRIVATE_NAMES = ("analysis", "think", "thinking", "memory", "goals", "diary")
_HARMLESS = (*_PRIVATE_NAMES, "/message", "/negotiation")
_PRIVATE = "|".join(_PRIVATE_NAMES)
_TAG = re.compile(rf"<(?P<name>/?(?:{_PRIVATE}|negotiation|message))\b(?P<attributes>[^<>]*)>?", re.IGNORECASE)
_PRIVATE_OPENING = re.compile(rf"<({_PRIVATE})\b", re.IGNORECASE)
_ANY_TAG = re.compile(r"<[\s/]*[A-Za-z]")
_ATTRIBUTE = re.compile(r"""(?<!\S)(to|type|order|avoid)\s*=\s*["']([^"']*)["']""", re.IGNORECASE)
MAX_BLOCKS = 200
"""Far more than a reply needs. It keeps the time for any text linear."""


class MessageDraft(NamedTuple):
    """A message as it was written. Nothing in it has been checked."""

    attributes: dict[str, str]
    text: str

    @property
    def type(self) -> str:
        return self.attributes.get("type", "").lower()


class NegotiationReply(NamedTuple):
    """A power's reply in a negotiation round, parsed: the messages that it wants to send, and its private notes."""

    drafts: list[MessageDraft] | None
    """None where the reply has no whole `<negotiation>` block, or leaves a block unclosed."""
    goals: str
    diary: str


def read_reply(reply: str) -> NegotiationReply:
    """
    >>> read_reply('<diary><message to="ALL">no</message></diary><negotiation></negotiation>')
    NegotiationReply(drafts=[], goals='', diary='<message to="ALL">no</message>')
    """
    notes = {"goals": "", "diary": ""}
    pending: list[MessageDraft] | None = None
    drafts: list[MessageDraft] | None = None
    for name, attributes, body in _blocks(reply):
        if name in notes:
            notes[name] = body
        elif name == "negotiation":
            drafts, pending = None, []
        elif name == "message" and pending is not None:
            # A tag in the text may open what was meant for other eyes, after a forgotten </message>.
            pending.append(MessageDraft(_read_attributes(attributes), _ANY_TAG.split(body, maxsplit=1)[0]))
        elif name == "/negotiation" and pending is not None:
            drafts, pending = pending, None
        elif name not in _HARMLESS:
            # After a tag that is out of place, all before it may be private: the prompt may have opened <think>.
            drafts = pending = None
    return NegotiationReply(drafts, notes["goals"], notes["diary"])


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


EVERYONE = "ALL"
PROMISE, STATEMENT = "promise", "statement"
PLAIN_TYPES = ("proposal", "accept", "reject", "threat", STATEMENT)
CHARACTERS_PER_TOKEN = 6
"""The game has no tokenizer, so it cuts text by characters. Ordinary English within its token cap stays whole."""


class PressMessage(NamedTuple):
    """A message that has been checked and delivered."""

    phase: str
    round: int
    """Counted from 0 over the whole game."""
    sender: str
    to: str
    readers: tuple[str, ...]
    """The powers to which it was delivered."""
    type: str
    text: str
    pledge: Pledge | None = None

    @property
    def content(self) -> str:
        """One line, in which the sender's words are quoted so that they cannot pass for anything else."""
        label = f"{self.type} ({self.pledge})" if self.pledge else self.type
        return f"{label}: {quote(self.text)}" if self.text else label

    def __str__(self) -> str:
        return f"{self.sender} to {self.to}, {self.content}"

    def saved(self, time_sent: int) -> dict[str, Any]:
        """As the engine's saved games have it."""
        address = {"sender": self.sender, "recipient": "GLOBAL" if self.to == EVERYONE else self.to}
        return {**address, "time_sent": time_sent, "phase": self.phase, "message": self.content}


def recipients(board: DiplomacyBoard, sender: str) -> tuple[str, ...]:
    return (*(power for power in living(board) if power != sender), EVERYONE)


def type_of(draft: MessageDraft, pledges: Collection[Pledge]) -> tuple[str, Pledge | None]:
    """A draft's type and pledge. An unknown type, or a promise that cannot be checked, is a mere statement."""
    named = [Pledge(kind, draft.attributes[kind]) for kind in (ORDER, AVOID) if kind in draft.attributes]
    if draft.type == PROMISE and len(named) == 1 and named[0] in pledges:
        return PROMISE, named[0]
    return (draft.type if draft.type in PLAIN_TYPES else STATEMENT), None


def one_line(text: str, max_tokens: int) -> str:
    """The start of `text`, with a single space for each run of blanks, line breaks and control characters."""
    start = text.lstrip()[: max_tokens * CHARACTERS_PER_TOKEN]
    return " ".join("".join(character if character.isprintable() else " " for character in start).split())


def quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


OPENING, CLOSING, END_OF_MESSAGE = "<negotiation>\n", "</negotiation>", "</message>"


def negotiation_form(board: DiplomacyBoard, power: str, config: DiplomacyPressEnvConfig) -> Form:
    private = [
        ("analysis", config.analysis_tokens, "your plan"),
        ("goals", config.goals_tokens, "your aims"),
        ("diary", config.diary_tokens, "what to remember"),
    ]
    parts: list[Part] = []
    example = ""
    for name, tokens, content in private:
        if tokens:
            parts += [f"<{name}>", FreeText(f"</{name}>", tokens), "\n"]
            example += f"<{name}>{content}</{name}>\n"
    # A pledge is part of the choice of type, as only a promise has one.
    types = [f'{kind}">' for kind in PLAIN_TYPES] + [_promise_type(pledge) for pledge in possible_pledges(board, power)]
    words = FreeText(END_OF_MESSAGE, config.message_tokens) if config.message_tokens else END_OF_MESSAGE
    message = ('<message to="', OneOf(recipients(board, power)), '" type="', OneOf(tuple(types)), words, "\n")
    parts += [OPENING, Repeat(message, config.max_messages, config.min_messages), CLOSING]
    text = "your words" if config.message_tokens else ""
    example += f'{OPENING}<message to="POWER" type="proposal">{text}{END_OF_MESSAGE}\n{CLOSING}'
    return Form(tuple(parts), example)


def write_promises(promises: Iterable[tuple[str, Pledge, str]]) -> str:
    """A reply that sends each recipient a pledge and some words."""
    return write_negotiation(write_message(to, PROMISE, pledge, text) for to, pledge, text in promises)


def write_negotiation(messages: Iterable[str]) -> str:
    return OPENING + "".join(messages) + CLOSING


def write_message(to: str, kind: str, pledge: Pledge | None, text: str) -> str:
    rest_of_tag = _promise_type(pledge) if pledge else f'{kind}">'
    return f'<message to="{to}" type="{rest_of_tag}{text}{END_OF_MESSAGE}\n'


def _promise_type(pledge: Pledge) -> str:
    return f'{PROMISE}" {pledge.kind}="{pledge.subject}">'
