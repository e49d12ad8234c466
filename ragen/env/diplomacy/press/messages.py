"""Messages: from a draft to what its recipients read."""

import json
from collections.abc import Collection
from typing import Any, NamedTuple

from ragen.env.diplomacy.board import Board
from ragen.env.diplomacy.press.deeds import living
from ragen.env.diplomacy.press.promises import AVOID, ORDER, Pledge
from ragen.env.diplomacy.press.reply import Draft

EVERYONE = "ALL"
PROMISE, STATEMENT = "promise", "statement"
PLAIN_TYPES = ("proposal", "accept", "reject", "threat", STATEMENT)
CHARACTERS_PER_TOKEN = 6
"""The game has no tokenizer, so it cuts text by characters. Ordinary English within its token cap stays whole."""


class Message(NamedTuple):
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


def recipients(board: Board, sender: str) -> tuple[str, ...]:
    return (*(power for power in living(board) if power != sender), EVERYONE)


def type_of(draft: Draft, pledges: Collection[Pledge]) -> tuple[str, Pledge | None]:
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
