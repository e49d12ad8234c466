"""The post office: it delivers messages, keeps each power's notes, and checks promises against orders."""

import copy
from collections.abc import Mapping
from typing import NamedTuple, Self

from ragen.env.diplomacy.board import POWERS, Board
from ragen.env.diplomacy.press.config import DiplomacyPressEnvConfig
from ragen.env.diplomacy.press.deeds import AllOrders, attackers, helpers, living
from ragen.env.diplomacy.press.messages import EVERYONE, Message, one_line, recipients, type_of
from ragen.env.diplomacy.press.notes import Entry, Notes
from ragen.env.diplomacy.press.promises import Pledge, possible_pledges
from ragen.env.diplomacy.press.relations import STARTING_TRUST, Relations, Verdict
from ragen.env.diplomacy.press.reply import Draft, read_reply


class Desk(NamedTuple):
    """All of the press that one power is shown."""

    mail: list[Message]
    verdicts: list[Verdict]
    rivals: list[str]
    relations: Relations
    goals: str
    diary: list[Entry]


class PostOffice:
    """Its attributes are replaced, never changed in place, so a shallow copy is a fork."""

    def __init__(self, config: DiplomacyPressEnvConfig) -> None:
        self.config = config
        self.messages: tuple[Message, ...] = ()
        self.relations: Mapping[str, Relations] = {
            power: Relations(power, {other: STARTING_TRUST for other in POWERS if other != power}) for power in POWERS
        }
        self._rounds = 0
        self._notes: Mapping[str, Notes] = dict.fromkeys(POWERS, Notes())
        self._verdicts: tuple[Verdict, ...] = ()

    def fork(self) -> Self:
        return copy.copy(self)

    def hold_round(self, board: Board, replies: Mapping[str, str]) -> dict[str, bool]:
        """Take one reply from each living power, and tell whose messages all went out as they were written."""
        validity = {power: self._take(board, power, replies.get(power, "")) for power in living(board)}
        self._rounds += 1
        return validity

    def settle(self, board: Board, orders: AllOrders) -> None:
        """Judge the promises of a movement phase, and its attacks and supports, by the orders played on `board`."""
        self._verdicts = tuple(
            Verdict(board.phase, sender, reader, pledge, pledge.is_kept(given), pledge.matters_to(reader, board))
            for sender, given in orders.items()
            for pledge, readers in self.promises(sender, board.phase).items()
            for reader in readers
        )
        self.relations = {**self.relations} | {
            power: self.relations[power].after(
                self._verdicts, helpers(board, orders, power), attackers(board, orders, power)
            )
            for power in living(board)
        }

    def desk(self, board: Board, power: str) -> Desk:
        """The mail goes back one whole negotiation, so that the last round's can be answered in the next."""
        mail, notes = self.mail(power, self.config.negotiation_rounds), self._notes[power]
        rivals = [other for other in living(board) if other != power]
        diary = notes.excerpt(self.config.diary_entries)
        return Desk(mail, self.verdicts_known_to(power), rivals, self.relations[power], notes.goals, diary)

    def mail(self, power: str, rounds: int) -> list[Message]:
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

    def verdicts_known_to(self, power: str) -> list[Verdict]:
        """One for each promise that `power` made or was given in the last movement phase."""
        known = [verdict for verdict in self._verdicts if power in (verdict.sender, verdict.reader)]
        by_promise = {(verdict.sender, verdict.pledge): verdict for verdict in known}
        return list(by_promise.values())

    def _take(self, board: Board, sender: str, text: str) -> bool:
        config, reply = self.config, read_reply(text)
        goals, entry = one_line(reply.goals, config.goals_tokens), one_line(reply.diary, config.diary_tokens)
        self._notes = {**self._notes, sender: self._notes[sender].updated(board.phase, goals, entry)}
        if reply.drafts is None:
            return False
        addressed = [draft for draft in reply.drafts if draft.attributes.get("to") in recipients(board, sender)]
        sent = tuple(self._message(board, sender, draft) for draft in addressed[: config.max_messages])
        self.messages += sent
        return [message.type for message in sent] == [draft.type for draft in reply.drafts]

    def _message(self, board: Board, sender: str, draft: Draft) -> Message:
        to = draft.attributes["to"]
        readers = tuple(power for power in living(board) if power != sender and to in (power, EVERYONE))
        kind, pledge = type_of(draft, possible_pledges(board, sender))
        text = one_line(draft.text, self.config.message_tokens)
        return Message(board.phase, self._rounds, sender, to, readers, kind, text, pledge)
