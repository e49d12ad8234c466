"""A person's turn: what they clicked or typed is written as the reply that a model would have given."""

from typing import Annotated

from pydantic import Field

from ragen.llm_agent.context.reply_format import ReplyFormat
from ragen.rollout import THINK, Reply, TextCompletion, Turn
from ragen.web.play.catalogue import DIPLOMACY
from ragen.web.play.match import Match, Refused
from ragen.web.play.record import MAX_ITEMS, PERSON, Fields

Words = Annotated[str, Field(max_length=100_000)]


class Letter(Fields):
    to: Words
    type: Words
    pledge: Words | None = None
    """For a promise, such as "avoid BUR" or "order A PAR H"."""
    text: Words = ""


class Answer(Fields):
    """It has `reply`, or `actions`, or in Diplomacy `orders` or `messages`."""

    revision: int
    thought: Words = ""
    reply: Words | None = None
    """The whole reply, as it stands."""
    actions: Annotated[tuple[Words, ...], Field(max_length=MAX_ITEMS)] = ()
    hold: bool = False
    """Leave the turn open while it has room for more actions."""
    orders: Annotated[tuple[Words, ...], Field(max_length=MAX_ITEMS)] = ()
    messages: Annotated[tuple[Letter, ...], Field(max_length=MAX_ITEMS)] = ()
    goals: Words = ""
    diary: Words = ""


def play_answer(match: Match, answer: Answer) -> None:
    if match.setup.player != PERSON:
        raise Refused("This game is being watched, so it takes no moves. Start another to play yourself.")
    match.expect_own_turn(answer.revision)
    form = match.contexts.format_of(match.setup.tag)
    if answer.reply is not None:
        if match.record.held:
            raise Refused("This turn has actions already. End it, and write the next one whole.")
        match.play(match.setup.seat, _read(match, answer.reply))
        return
    actions = match.record.held + _actions_of(match, form, answer)
    turn = _written(match, form, actions, answer.thought)
    if answer.hold and len(actions) < room_in_turn(match) and match.sight_after(actions) is not None:
        match.record.held, match.record.revision = actions, match.record.revision + 1
    else:
        match.play(match.setup.seat, turn)


def room_in_turn(match: Match) -> int:
    return min(match.contexts.format_of(match.setup.tag).max_actions, match.own.views[-1].actions_left)


def _actions_of(match: Match, form: ReplyFormat, answer: Answer) -> list[str]:
    if match.own.tag.env_type in DIPLOMACY:
        from ragen.web.play.diplomacy import write_move  # it needs the extra

        return [match.ask(write_move, match.setup.seat, answer, form.thinks)]
    parts = (part for text in answer.actions for part in (text.split(form.separator) if form.separator else [text]))
    return [part.strip() for part in parts if part.strip()]


def _written(match: Match, form: ReplyFormat, actions: list[str], thought: str) -> Turn:
    if not (form.can_write or form.is_games_own):
        raise Refused(f"{match.setup.tag} reads replies with a parser of its own. Write the whole reply.")
    if not actions:
        raise Refused("This turn has no action yet. Give one.")
    if len(actions) > (room := room_in_turn(match)):
        raise Refused(f"This turn has room for {room} action{'s' * (room > 1)}, not {len(actions)}. Give fewer.")
    opening = THINK + thought.strip() if form.thinks else form.prefill
    turn = _read(match, opening + "".join(form.pieces(actions)))
    if turn.actions != actions:
        raise Refused("That would be read as another answer, since it holds one of the reply's own tags. Remove it.")
    return turn


def _read(match: Match, text: str) -> Turn:
    request = match.request(match.setup.seat, match.contexts)
    assert request is not None, "text always has room"
    return match.read(
        match.setup.seat, match.contexts, request, Reply(finish_reason="stop", written=TextCompletion(PERSON, text))
    )
