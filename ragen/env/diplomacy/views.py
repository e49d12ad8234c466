"""What a power reads: the JSON observation, the compact one, and how to read them."""

import json
from collections.abc import Iterable, Mapping

from ragen.env.diplomacy.board import (
    ADJUSTMENTS,
    CENTRES,
    CENTRES_TO_WIN,
    DISBAND,
    MOVE,
    MOVEMENT,
    POWERS,
    RETREAT,
    DiplomacyBoard,
    Order,
)
from ragen.env.diplomacy.replies import Orders

LEGEND = (
    f"Take supply centres by standing on them after autumn; {CENTRES_TO_WIN} win. A is an army, F a fleet. "
    "Orders: A PAR H (hold), A PAR - BUR (move), A PAR S A MAR or A PAR S A MAR - BUR (support), "
    "F NTH C A LON - NWY (convoy) with A LON - NWY VIA, A PAR R GAS (retreat), A PAR D (disband), "
    "A PAR B (build), WAIVE (no build)."
)
COMPACT_LEGEND = f"{LEGEND} Each rival's centres are counted in brackets. After each of your units: where it can go."
SEASONS = {"S": "spring", "F": "autumn", "W": "winter"}
MAX_REJECTED_SHOWN = 3


def json_view(board: DiplomacyBoard, power: str, last_year: int, previous: Orders | None, is_over: bool) -> str:
    others = [other for other in POWERS if other != power and board.is_alive(other)]
    meta = {
        "power": power,
        "phase": board.phase,
        "last_year": last_year,
        "task": _task(board, power, is_over),
        "rejected_orders": _rejected(previous),
    }
    board_state = {
        "you": _holdings(board, power),
        "opponents": {other: _holdings(board, other) for other in others},
        "neutral_centres": _neutral(board),
        "last_orders": {other: told for other in POWERS if (told := _told(board.recent_orders(other)))},
    }
    valid_moves = {} if is_over else board.legal_orders[power]
    return json.dumps({"meta": meta, "board_state": board_state, "valid_moves": valid_moves}, ensure_ascii=False)


def compact_view(board: DiplomacyBoard, power: str, last_year: int, previous: Orders | None, is_over: bool) -> str:
    when = "" if is_over else f", {SEASONS[board.phase[0]]} {board.year} (last year {last_year})"
    lines = [f"You are {power}{when}.", f"Your centres: {_listed(board.centres[power], ' ')}"]
    for other in POWERS:
        if other != power and board.is_alive(other):
            lines.append(f"{other.title()} ({len(board.centres[other])}): {_listed(board.units[other])}")
    if neutral := _neutral(board):
        lines.append(f"Neutral: {_listed(neutral, ' ')}")
    recent = board.recent_orders(power).items()
    if failed := {order: notes for order, notes in recent if notes and Order.parse(order).kind != DISBAND}:
        lines.append(f"Failed: {_listed(_told(failed))}")
    if rejected := _rejected(previous):
        lines.append(f"Rejected: {_listed(rejected)}")
    if is_over or board.kind != MOVEMENT:
        lines.append(f"Your units: {_listed(board.units[power])}")
    lines.append(_task(board, power, is_over))
    if not is_over and board.builds[power] >= 0:
        lines += map(_choices, board.legal_orders[power].values())
    return "\n".join(lines)


def others_orders(board: DiplomacyBoard, power: str) -> str:
    """What the other powers ordered in the phase before `board`, and what befell their orders."""
    told = [(other, _told(board.last_orders(other))) for other in POWERS if other != power]
    return "\n".join(f"{other}: {_listed(orders)}" for other, orders in told if orders) or "No other orders."


def _task(board: DiplomacyBoard, power: str, is_over: bool) -> str:
    due = board.orders_due(power)
    if is_over:
        return "Your game is over."
    if not due:
        return "You have nothing to order."
    units = f"{due} unit{'s' * (due > 1)}"
    if board.kind == ADJUSTMENTS:
        return f"Build {units}, or WAIVE." if board.builds[power] > 0 else f"Disband {units}."
    return f"Order {units}." if board.kind == MOVEMENT else f"Retreat or disband {units}."


def _choices(options: tuple[str, ...]) -> str:
    """Where a unit can go, or what a centre can build. Supports and convoys follow from the board."""
    orders = [Order.parse(option) for option in options]
    places = [
        " ".join(option.split()[3:]).replace(" VIA", "(VIA)")
        for option, order in zip(options, orders, strict=True)
        if order.kind in (MOVE, RETREAT)
    ]
    return f"{orders[0].unit}: {' '.join(places)}" if places else _listed(options)


def _holdings(board: DiplomacyBoard, power: str) -> dict[str, tuple[str, ...]]:
    dislodged = {"dislodged": board.dislodged[power]} if board.dislodged[power] else {}
    return {"units": board.units[power], "centres": board.centres[power]} | dislodged


def _neutral(board: DiplomacyBoard) -> list[str]:
    return [centre for centre in CENTRES if not any(centre in owned for owned in board.centres.values())]


def _told(results: Mapping[str, tuple[str, ...]]) -> list[str]:
    return [f"{order} ({', '.join(notes)})" if notes else order for order, notes in results.items()]


def _rejected(previous: Orders | None) -> tuple[str, ...]:
    return (previous.illegal + previous.duplicates)[:MAX_REJECTED_SHOWN] if previous else ()


def _listed(names: Iterable[str], separator: str = ", ") -> str:
    return separator.join(names) or "none"
