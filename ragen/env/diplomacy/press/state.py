"""The state of the negotiation ("press", in Diplomacy's jargon), and what each power is shown of it.

`PressState` delivers messages, keeps each power's goals and diary, and checks promises against orders. Observations
are written from a `PressView` alone, so they hold only what that power may know.
"""

import copy
import json
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from ragen.env.diplomacy.board import POWERS, DiplomacyBoard
from ragen.env.diplomacy.press.config import DiplomacyPressEnvConfig
from ragen.env.diplomacy.press.messages import (
    EVERYONE,
    PLAIN_TYPES,
    MessageDraft,
    PressMessage,
    one_line,
    quote,
    read_reply,
    recipients,
    type_of,
)
from ragen.env.diplomacy.press.promises import (
    STARTING_TRUST,
    AllOrders,
    Pledge,
    PromiseOutcome,
    Relations,
    attackers,
    helpers,
    living,
    possible_pledges,
)

OLDER_YEARS, OLDER_CHARACTERS = 3, 60


class DiaryEntry(NamedTuple):
    phase: str
    text: str

    @property
    def year(self) -> str:
        return self.phase[1:-1]


class Notes(NamedTuple):
    """What a power writes for itself: its goals and its diary."""

    goals: str = ""
    diary: tuple[DiaryEntry, ...] = ()

    def updated(self, phase: str, goals: str, entry: str) -> "Notes":
        """New goals replace the old, and an entry is added. What is empty changes nothing."""
        return Notes(goals or self.goals, (*self.diary, DiaryEntry(phase, entry)) if entry else self.diary)

    def excerpt(self, whole: int) -> list[DiaryEntry]:
        """The latest `whole` entries, after the start of the last older entry of each of a few years."""
        last_of_year = {entry.year: entry for entry in self.diary[:-whole]}
        older = list(last_of_year.values())[-OLDER_YEARS:]
        return [*(DiaryEntry(entry.phase, _shortened(entry.text)) for entry in older), *self.diary[-whole:]]


def _shortened(text: str) -> str:
    return text if len(text) <= OLDER_CHARACTERS else text[: OLDER_CHARACTERS - 3] + "..."


class PressView(NamedTuple):
    """All of the press that one power is shown."""

    mail: list[PressMessage]
    outcomes: list[PromiseOutcome]
    rivals: list[str]
    relations: Relations
    goals: str
    diary: list[DiaryEntry]


class PressState:
    """All the messages, notes and relations of one game.

    Its attributes are replaced, never changed in place, so a shallow copy is a fork.
    """

    def __init__(self, config: DiplomacyPressEnvConfig) -> None:
        self.config = config
        self.messages: tuple[PressMessage, ...] = ()
        self.relations: Mapping[str, Relations] = {
            power: Relations(power, {other: STARTING_TRUST for other in POWERS if other != power}) for power in POWERS
        }
        self._rounds = 0
        self._notes: Mapping[str, Notes] = dict.fromkeys(POWERS, Notes())
        self._outcomes: tuple[PromiseOutcome, ...] = ()

    def fork(self) -> Self:
        return copy.copy(self)

    def hold_round(self, board: DiplomacyBoard, replies: Mapping[str, str]) -> dict[str, bool]:
        """Take one reply from each living power, and tell whose messages all went out as they were written."""
        validity = {power: self._take(board, power, replies.get(power, "")) for power in living(board)}
        self._rounds += 1
        return validity

    def settle(self, board: DiplomacyBoard, orders: AllOrders) -> None:
        """Judge the promises of a movement phase, and its attacks and supports, by the orders played on `board`."""
        self._outcomes = tuple(
            PromiseOutcome(board.phase, sender, reader, pledge, pledge.is_kept(given), pledge.matters_to(reader, board))
            for sender, given in orders.items()
            for pledge, readers in self.promises(sender, board.phase).items()
            for reader in readers
        )
        self.relations = {**self.relations} | {
            power: self.relations[power].after(
                self._outcomes, helpers(board, orders, power), attackers(board, orders, power)
            )
            for power in living(board)
        }

    def view(self, board: DiplomacyBoard, power: str) -> PressView:
        """What `power` may see. It has the latest `negotiation_rounds` rounds of mail, so that all can be answered."""
        mail, notes = self.mail(power, self.config.negotiation_rounds), self._notes[power]
        rivals = [other for other in living(board) if other != power]
        diary = notes.excerpt(self.config.diary_entries)
        return PressView(mail, self.outcomes_known_to(power), rivals, self.relations[power], notes.goals, diary)

    def mail(self, power: str, rounds: int) -> list[PressMessage]:
        """What `power` sent and received in the latest `rounds` rounds."""
        recent = (message for message in self.messages if message.round >= self._rounds - rounds)
        return [message for message in recent if power == message.sender or power in message.readers]

    def promises(self, sender: str, phase: str) -> dict[Pledge, list[str]]:
        """What `sender` has pledged in `phase`, each with the powers that were told."""
        told: dict[Pledge, set[str]] = {}
        for message in self.messages:
            if message.pledge and (message.sender, message.phase) == (sender, phase):
                told.setdefault(message.pledge, set()).update(message.readers)
        return {pledge: sorted(readers) for pledge, readers in told.items()}

    def outcomes_known_to(self, power: str) -> list[PromiseOutcome]:
        """One for each promise that `power` made or was given in the last movement phase."""
        known = [outcome for outcome in self._outcomes if power in (outcome.sender, outcome.reader)]
        by_promise = {(outcome.sender, outcome.pledge): outcome for outcome in known}
        return list(by_promise.values())

    def _take(self, board: DiplomacyBoard, sender: str, text: str) -> bool:
        config, reply = self.config, read_reply(text)
        goals, entry = one_line(reply.goals, config.goals_tokens), one_line(reply.diary, config.diary_tokens)
        self._notes = {**self._notes, sender: self._notes[sender].updated(board.phase, goals, entry)}
        if reply.drafts is None:
            return False
        addressed = [draft for draft in reply.drafts if draft.attributes.get("to") in recipients(board, sender)]
        sent = tuple(self._message(board, sender, draft) for draft in addressed[: config.max_messages])
        self.messages += sent
        return [message.type for message in sent] == [draft.type for draft in reply.drafts]

    def _message(self, board: DiplomacyBoard, sender: str, draft: MessageDraft) -> PressMessage:
        to = draft.attributes["to"]
        readers = tuple(power for power in living(board) if power != sender and to in (power, EVERYONE))
        kind, pledge = type_of(draft, possible_pledges(board, sender))
        text = one_line(draft.text, self.config.message_tokens)
        return PressMessage(board.phase, self._rounds, sender, to, readers, kind, text, pledge)


LEGEND = (
    f"Before moves, powers write to one power or to ALL. Message types: {', '.join(PLAIN_TYPES)}, promise. "
    'A promise names one of your next orders, type="promise" order="A PAR H", or a neighbouring province that you '
    'will not move to, type="promise" avoid="BUR". It is checked. Your goals and diary are private.'
)


def json_view(board_view: str, seen: PressView, task: str | None) -> str:
    """`task` is that of a negotiation round."""
    view = json.loads(board_view)
    if task:
        view["meta"]["task"] = task
    view["messages"] = [_message_fields(message) for message in seen.mail]
    view["promises"] = [
        {"phase": v.phase, "from": v.sender, v.pledge.kind: v.pledge.subject, "kept": v.kept} for v in seen.outcomes
    ]
    view["relations"] = {
        other: {"trust": seen.relations.trust[other], "relationship": seen.relations.relationship(other)}
        for other in seen.rivals
    }
    view["goals"] = seen.goals
    view["diary"] = [entry._asdict() for entry in seen.diary]
    return json.dumps(view, ensure_ascii=False)


def compact_view(board_view: str, seen: PressView, task: str | None, phase: str) -> str:
    """The press goes under the first line, so that what is to be done comes last."""
    heading, _, board = board_view.partition("\n")
    lines = [heading]
    if seen.goals:
        lines.append(f"Your goals: {quote(seen.goals)}")
    lines += [f"Your diary, {entry.phase}: {quote(entry.text)}" for entry in seen.diary]
    lines += [f"Earlier, {message}" for message in seen.mail if message.phase != phase]
    if seen.outcomes:
        lines.append(f"Promises: {', '.join(map(_told, seen.outcomes))}")
    lines.append(_trust(seen))
    lines += [str(message) for message in seen.mail if message.phase == phase]
    return "\n".join([*lines, board, task] if task else [*lines, board])


def _message_fields(message: PressMessage) -> dict[str, Any]:
    pledge = {message.pledge.kind: message.pledge.subject} if message.pledge else {}
    address = {"phase": message.phase, "from": message.sender, "to": message.to}
    return {**address, "type": message.type, **pledge, "text": message.text}


def _told(outcome: PromiseOutcome) -> str:
    return f"{outcome.sender} {'kept' if outcome.kept else 'broke'} ({outcome.pledge})"


def _trust(seen: PressView) -> str:
    trust, relationship = seen.relations.trust, seen.relations.relationship
    told = [
        f"{other} {trust[other]:g} {relationship(other)}" for other in seen.rivals if trust[other] != STARTING_TRUST
    ]
    if len(told) < len(seen.rivals):
        told.append(f"{'others' if told else 'all'} {STARTING_TRUST} neutral")
    return f"Trust: {', '.join(told)}"
