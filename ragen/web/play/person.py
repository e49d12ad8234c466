"""A person's turn: what they clicked or typed is written as the reply that a model would have given."""

from typing import Annotated

from pydantic import Field

from ragen.llm_agent.context.reply_format import ReplyFormat
from ragen.rollout import Reply, TextCompletion, Turn
from ragen.web.play.catalogue import DIPLOMACY
from ragen.web.play.match import Match, MoveRefused
from ragen.web.play.saves import MAX_ITEMS, PERSON, StrictModel

BoundedText = Annotated[str, Field(max_length=100_000)]


class TypedMessage(StrictModel):
    to: BoundedText
    type: BoundedText
    pledge: BoundedText | None = None
    """For a promise, such as "avoid BUR" or "order A PAR H"."""
    text: BoundedText = ""


class PersonMove(StrictModel):
    """What the page sends for a turn: a whole `reply`, or `actions`, or in Diplomacy `orders` or `messages`."""

    revision: int
    thought: BoundedText = ""
    reply: BoundedText | None = None
    """The whole reply, as it stands."""
    actions: Annotated[tuple[BoundedText, ...], Field(max_length=MAX_ITEMS)] = ()
    hold: bool = False
    """Leave the turn open while it has room for more actions."""
    orders: Annotated[tuple[BoundedText, ...], Field(max_length=MAX_ITEMS)] = ()
    messages: Annotated[tuple[TypedMessage, ...], Field(max_length=MAX_ITEMS)] = ()
    goals: BoundedText = ""
    diary: BoundedText = ""


def play_move(match: Match, answer: PersonMove) -> None:
    if match.setup.player != PERSON:
        raise MoveRefused("This game is being watched, so it takes no moves. Change its player to play yourself.")
    match.expect_own_turn(answer.revision)
    form = match.contexts.format_of(match.setup.tag)
    if answer.reply is not None:
        if match.record.held:
            raise MoveRefused("This turn has actions already. End it, and write the next one whole.")
        match.play(match.setup.seat, _read(match, answer.reply))
        return
    actions = match.record.held + _actions_of(match, form, answer)
    turn = _written(match, form, actions, answer.thought)
    if answer.hold and len(actions) < room_in_turn(match) and match.observation_after(actions) is not None:
        match.hold(actions)
    else:
        match.play(match.setup.seat, turn)


def room_in_turn(match: Match) -> int:
    return min(match.contexts.format_of(match.setup.tag).max_actions, match.own.views[-1].actions_left)


def _actions_of(match: Match, form: ReplyFormat, answer: PersonMove) -> list[str]:
    if match.own.tag.env_type in DIPLOMACY:
        from ragen.web.play.diplomacy import write_move  # it needs the extra

        return [match.ask(write_move, match.setup.seat, answer, form.thinks)]
    parts = (part for text in answer.actions for part in (text.split(form.separator) if form.separator else [text]))
    return [part.strip() for part in parts if part.strip()]


def _written(match: Match, form: ReplyFormat, actions: list[str], thought: str) -> Turn:
    if not (form.can_write or form.is_games_own):
        raise MoveRefused(f"{match.setup.tag} reads replies with a parser of its own. Write the whole reply.")
    if not actions:
        raise MoveRefused("This turn has no action yet. Give one.")
    if len(actions) > (room := room_in_turn(match)):
        raise MoveRefused(f"This turn has room for {room} action{'s' * (room > 1)}, not {len(actions)}. Give fewer.")
    turn = _read(match, match.reply_with(actions, thought.strip()))
    if turn.actions != actions:
        raise MoveRefused(
            "That would be read as another answer, since it holds one of the reply's own tags. Remove it."
        )
    return turn


def _read(match: Match, text: str) -> Turn:
    request = match.request(match.setup.seat, match.contexts)
    assert request is not None, "text always has room"
    return match.read(
        match.setup.seat, match.contexts, request, Reply(finish_reason="stop", written=TextCompletion(PERSON, text))
    )
