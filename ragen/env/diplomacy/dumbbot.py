"""DumbBot: gives every place a value, and sends each unit to the best one that its fellows leave free."""

import random
from collections import Counter

from ragen.env.diplomacy.board import ADJUSTMENTS, CENTRES, MOVEMENT, POWERS, UNITS, Board, reach, steps
from ragen.env.diplomacy.notation import province

CENTRE_WEIGHT = 100
NEUTRAL_SIZE = 5
"""A neutral centre is worth as much as one of a power with this many units."""
PROXIMITY_WEIGHTS = (1000, 30, 10, 6, 5, 4, 3, 2, 1)
"""For the centres' values after 0 to 8 rounds of spreading. Were they small beside UNIT_WEIGHT, units would huddle."""
SPREAD_DIVISOR = 5
"""About the number of a place's neighbours, so that a round of spreading keeps the values' scale."""
UNIT_WEIGHT = 1000
NOISE = 0.2
"""Each value is off by up to this share, which breaks deadlocks that would otherwise repeat for ever."""

Values = dict[str, float]
"""By unit, such as `F SPA/NC`: what it is worth to have that unit."""


def dumbbot_orders(board: Board, power: str, rng: random.Random) -> list[str]:
    values = {unit: value * rng.uniform(1 - NOISE, 1 + NOISE) for unit, value in place_values(board, power).items()}
    if board.kind == MOVEMENT:
        return _moves(board, power, values)
    return _adjustments(board, power, values) if board.kind == ADJUSTMENTS else _retreats(board, power, values)


def place_values(board: Board, power: str) -> Values:
    """Nearness to valuable centres, plus the power's own units at hand, less those of its strongest rival there."""
    at_hand = _units_at_hand(board)
    worth = {centre: CENTRE_WEIGHT * _stake(board, power, centre, at_hand) for centre in CENTRES}
    spread: Values = {unit: worth.get(province(unit), 0) for unit in UNITS}
    values = {}
    for unit in UNITS:
        rival = max(at_hand[other][province(unit)] for other in POWERS if other != power)
        values[unit] = float(UNIT_WEIGHT * (at_hand[power][province(unit)] - rival))
    for weight in PROXIMITY_WEIGHTS:
        values = {unit: values[unit] + spread[unit] * weight for unit in UNITS}
        spread = {unit: sum((spread[step] for step in steps(unit)), spread[unit]) / SPREAD_DIVISOR for unit in UNITS}
    return values


def _units_at_hand(board: Board) -> dict[str, Counter[str]]:
    """By power and province: the units that are in it or can enter it."""
    return {
        power: Counter(place for unit in board.units[power] for place in (province(unit), *reach(unit)))
        for power in POWERS
    }


def _stake(board: Board, power: str, centre: str, at_hand: dict[str, Counter[str]]) -> int:
    """The size of the centre's owner, or for the power's own centre, of the largest enemy that threatens it."""
    owner = next((other for other in POWERS if centre in board.centres[other]), None)
    if owner is None:
        return NEUTRAL_SIZE
    rivals = [other for other in POWERS if other != power and at_hand[other][centre]] if owner == power else [owner]
    return max((len(board.units[rival]) for rival in rivals), default=0)


def _moves(board: Board, power: str, values: Values) -> list[str]:
    """The best remaining (unit, place) is settled first. A unit that finds a contested place taken supports there."""
    at_hand = _units_at_hand(board)
    standing = {province(unit): unit for unit in board.units[power]}
    wishes = [(unit, goal) for unit in board.units[power] for goal in (unit, *steps(unit))]
    wishes.sort(key=lambda wish: -values[wish[1]])
    orders: dict[str, str] = {}
    claims: dict[str, str] = {}  # by province, the unit that is to end there

    def order_for(unit: str, goal: str) -> str | None:
        place = province(goal)
        if (claimant := claims.get(place)) is None:
            is_blocked = standing.get(place, unit) != unit and standing[place] not in orders
            return None if is_blocked else f"{unit} H" if goal == unit else f"{unit} - {goal[2:]}"
        if not any(at_hand[other][place] for other in POWERS if other != power):
            return None
        return f"{unit} S {claimant}" if province(claimant) == place else f"{unit} S {claimant} - {place}"

    # No unit enters a fellow's province before that one has left, so holding is always possible.
    while len(orders) < len(standing):
        unit, goal, order = next((u, g, o) for u, g in wishes if u not in orders and (o := order_for(u, g)))
        orders[unit] = order
        claims[province(unit if province(goal) in claims else goal)] = unit
    return list(orders.values())


def _retreats(board: Board, power: str, values: Values) -> list[str]:
    orders, taken = [], set()
    for unit in board.dislodged[power]:
        options = board.legal_orders[power][province(unit)]
        free = [goal for goal in steps(unit) if f"{unit} R {goal[2:]}" in options and province(goal) not in taken]
        if goal := max(free, key=values.__getitem__, default=None):
            taken.add(province(goal))
        orders.append(f"{unit} R {goal[2:]}" if goal else f"{unit} D")
    return orders


def _adjustments(board: Board, power: str, values: Values) -> list[str]:
    """Builds the most valuable units, or disbands the least."""

    def value(order: str) -> float:
        return values[order.rpartition(" ")[0]]

    best = [max(options, key=value) for options in board.legal_orders[power].values()]
    return sorted(best, key=value, reverse=board.builds[power] > 0)[: board.orders_due(power)]
