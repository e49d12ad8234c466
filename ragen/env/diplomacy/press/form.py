"""The form of a reply in a negotiation round."""

from collections.abc import Iterable

from ragen.env.diplomacy.board import Board
from ragen.env.diplomacy.press.config import DiplomacyPressEnvConfig
from ragen.env.diplomacy.press.messages import PLAIN_TYPES, PROMISE, recipients
from ragen.env.diplomacy.press.promises import Pledge, possible_pledges
from ragen.env.forms import Form, FreeText, OneOf, Part, Repeat

OPENING, CLOSING, END_OF_MESSAGE = "<negotiation>\n", "</negotiation>", "</message>"


def negotiation_form(board: Board, power: str, config: DiplomacyPressEnvConfig) -> Form:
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
