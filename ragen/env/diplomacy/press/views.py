"""What negotiation adds to an observation. It is drawn from one `Desk`, so it holds only what that power may know."""

import json
from typing import Any

from ragen.env.diplomacy.press.messages import PLAIN_TYPES, Message, quote
from ragen.env.diplomacy.press.office import Desk
from ragen.env.diplomacy.press.relations import STARTING_TRUST, Verdict

LEGEND = (
    f"Before moves, powers write to one power or to ALL. Message types: {', '.join(PLAIN_TYPES)}, promise. "
    'A promise names one of your next orders, type="promise" order="A PAR H", or a neighbouring province that you '
    'will not move to, type="promise" avoid="BUR". It is checked. Your goals and diary are private.'
)


def json_view(board_view: str, desk: Desk, task: str | None) -> str:
    """`task` is that of a negotiation round."""
    view = json.loads(board_view)
    if task:
        view["meta"]["task"] = task
    view["messages"] = [_message_fields(message) for message in desk.mail]
    view["promises"] = [
        {"phase": v.phase, "from": v.sender, v.pledge.kind: v.pledge.subject, "kept": v.kept} for v in desk.verdicts
    ]
    view["relations"] = {
        other: {"trust": desk.relations.trust[other], "relationship": desk.relations.relationship(other)}
        for other in desk.rivals
    }
    view["goals"] = desk.goals
    view["diary"] = [entry._asdict() for entry in desk.diary]
    return json.dumps(view, ensure_ascii=False)


def compact_view(board_view: str, desk: Desk, task: str | None, phase: str) -> str:
    """The press goes under the first line, so that what is to be done comes last."""
    heading, _, board = board_view.partition("\n")
    lines = [heading]
    if desk.goals:
        lines.append(f"Your goals: {quote(desk.goals)}")
    lines += [f"Your diary, {entry.phase}: {quote(entry.text)}" for entry in desk.diary]
    lines += [f"Earlier, {message}" for message in desk.mail if message.phase != phase]
    if desk.verdicts:
        lines.append(f"Promises: {', '.join(map(_told, desk.verdicts))}")
    lines.append(_trust(desk))
    lines += [str(message) for message in desk.mail if message.phase == phase]
    return "\n".join([*lines, board, task] if task else [*lines, board])


def _message_fields(message: Message) -> dict[str, Any]:
    pledge = {message.pledge.kind: message.pledge.subject} if message.pledge else {}
    address = {"phase": message.phase, "from": message.sender, "to": message.to}
    return {**address, "type": message.type, **pledge, "text": message.text}


def _told(verdict: Verdict) -> str:
    return f"{verdict.sender} {'kept' if verdict.kept else 'broke'} ({verdict.pledge})"


def _trust(desk: Desk) -> str:
    trust, relationship = desk.relations.trust, desk.relations.relationship
    told = [
        f"{other} {trust[other]:g} {relationship(other)}" for other in desk.rivals if trust[other] != STARTING_TRUST
    ]
    if len(told) < len(desk.rivals):
        told.append(f"{'others' if told else 'all'} {STARTING_TRUST} neutral")
    return f"Trust: {', '.join(told)}"
