"""Diplomacy for the page: what one power may see, and its orders and messages as a reply in the game's own form."""

import re
from collections.abc import Sequence
from typing import Any

from ragen.env.diplomacy.board import ADJUSTMENTS, DISBAND, HOLD, MOVEMENT, WAIVE, DiplomacyBoard, Order, province
from ragen.env.diplomacy.env import DiplomacyEnv
from ragen.env.diplomacy.press.env import DiplomacyPressEnv
from ragen.env.diplomacy.press.messages import (
    CHARACTERS_PER_TOKEN,
    PLAIN_TYPES,
    PROMISE,
    recipients,
    write_message,
    write_negotiation,
)
from ragen.env.diplomacy.press.promises import possible_pledges
from ragen.env.diplomacy.replies import read_orders, write_orders
from ragen.web.play.match import MoveRefused
from ragen.web.play.person import PersonMove, TypedMessage

_TAG = re.compile(r"<[\s/]*[A-Za-z]")


def table_view(game: DiplomacyEnv, seat: str, is_over: bool) -> dict[str, Any]:
    """Until the game `is_over`, it has no message between other powers."""
    board = game.board
    phases = [
        phase
        | {
            "state": {key: phase["state"][key] for key in ("units", "centers", "influence")},
            "messages": [message for message in phase["messages"] if is_over or _may_read(seat, message)],
        }
        for phase in game.saved_game()["phases"]
    ]
    return {
        "phases": phases,
        "last_year": game.last_year,
        "legal_orders": board.legal_orders[seat],
        "orders_due": board.orders_due(seat),
        "builds": board.builds[seat],
        "analyses": game.config.analysis_tokens > 0,
        "press": _press_view(game, seat) if isinstance(game, DiplomacyPressEnv) else None,
    }


def write_move(game: DiplomacyEnv, seat: str, answer: PersonMove, thinks: bool) -> str:
    """Where replies `think`, the thought goes there, and the analysis stays empty."""
    analysis = _block("analysis", "" if thinks else answer.thought, game.config.analysis_tokens)
    if not (isinstance(game, DiplomacyPressEnv) and game.is_negotiating):
        if answer.messages:
            raise MoveRefused("Orders are due now, and no messages. Send them in the next round.")
        return analysis + write_orders(_completed(game.board, seat, answer.orders))
    config, count = game.config, len(answer.messages)
    if answer.orders:
        raise MoveRefused("This is a round of messages. The orders come after it.")
    if not config.min_messages <= count <= config.max_messages:
        raise MoveRefused(f"A round takes {config.min_messages} to {config.max_messages} messages, not {count}.")
    _check_length("The goals", answer.goals, config.goals_tokens)
    _check_length("The diary's entry", answer.diary, config.diary_tokens)
    notes = _block("goals", answer.goals, config.goals_tokens) + _block("diary", answer.diary, config.diary_tokens)
    return analysis + notes + write_negotiation(_message(game, seat, message) for message in answer.messages)


def _may_read(seat: str, message: dict[str, Any]) -> bool:
    return message["sender"] == seat or message["recipient"] in (seat, "GLOBAL")


def _press_view(game: DiplomacyPressEnv, seat: str) -> dict[str, Any]:
    config, seen = game.config, game.press.view(game.board, seat)
    caps = {"message": config.message_tokens, "goals": config.goals_tokens, "diary": config.diary_tokens}
    return {
        "is_open": game.is_negotiating,
        "round": [game.rounds_held + 1, config.negotiation_rounds],
        "count": [config.min_messages, config.max_messages],
        "characters": {name: tokens * CHARACTERS_PER_TOKEN for name, tokens in caps.items()},
        "recipients": recipients(game.board, seat),
        "types": [*PLAIN_TYPES, PROMISE],
        "pledges": [str(pledge) for pledge in possible_pledges(game.board, seat)] if game.is_negotiating else [],
        "promises": [{"from": v.sender, "pledge": str(v.pledge), "kept": v.kept} for v in seen.outcomes],
        "relations": {other: seen.relations.relationship(other) for other in seen.rivals},
        "goals": seen.goals,
    }


def _completed(board: DiplomacyBoard, seat: str, given: Sequence[str]) -> list[str]:
    """Every order that is due, in the order that constrained decoding has. A unit with none holds or disbands."""
    orders = read_orders(board, seat, write_orders(given))
    if orders.illegal:
        raise MoveRefused(f"{orders.illegal[0]} is no legal order for {seat} now. Choose another.")
    if orders.duplicates:
        raise MoveRefused(f"{orders.duplicates[0]} is one order too many. Remove one.")
    by_place = {province(Order.parse(order).unit): order for order in orders.accepted if order != WAIVE}
    if board.kind == ADJUSTMENTS:
        if orders.missing and board.builds[seat] < 0:
            raise MoveRefused(f"{seat} must disband {orders.missing} more. Choose which.")
        chosen = [by_place[place] for place in board.legal_orders[seat] if place in by_place]
        return chosen + [WAIVE] * (board.orders_due(seat) - len(chosen))
    usual = HOLD if board.kind == MOVEMENT else DISBAND
    options = board.legal_orders[seat].items()
    return [by_place.get(place) or f"{Order.parse(legal[0]).unit} {usual}" for place, legal in options]


def _message(game: DiplomacyPressEnv, seat: str, message: TypedMessage) -> str:
    pledges = {str(pledge): pledge for pledge in possible_pledges(game.board, seat)}
    if message.to not in (known := recipients(game.board, seat)):
        raise MoveRefused(f"A message cannot go to {message.to}. Choose from: {', '.join(known)}.")
    if not (
        message.pledge in pledges if message.type == PROMISE else message.type in PLAIN_TYPES and not message.pledge
    ):
        raise MoveRefused(
            f"A message is a {PROMISE} with a pledge that can be kept, or one of: {', '.join(PLAIN_TYPES)}."
        )
    _check_length("A message", message.text, game.config.message_tokens)
    return write_message(message.to, message.type, pledges.get(message.pledge or ""), _without_tags(message.text))


def _block(name: str, text: str, max_tokens: int) -> str:
    return f"<{name}>{_without_tags(text)}</{name}>\n" if max_tokens else ""


def _without_tags(text: str) -> str:
    if _TAG.search(text):
        raise MoveRefused("The game reads < before a letter as a tag, and would cut the text there. Remove it.")
    return text.strip()


def _check_length(what: str, text: str, max_tokens: int) -> None:
    if len(text.strip()) > (most := max_tokens * CHARACTERS_PER_TOKEN):
        raise MoveRefused(f"{what} may have {most} characters, not {len(text.strip())}. Shorten it.")
