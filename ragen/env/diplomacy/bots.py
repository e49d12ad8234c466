"""Scripted players. Each is a function from a board, a power and a random generator to all the orders that are due.

The strongest, DumbBot, gives every place a value and sends each unit to the best one that its other units leave free.
The rest choose at random among the orders of a preferred kind.
"""

import functools
import random
from collections import Counter
from collections.abc import Callable, Mapping

from ragen.env.diplomacy.board import (
    ADJUSTMENTS,
    CENTRES,
    HOLD,
    HOMES,
    MOVE,
    MOVEMENT,
    POWERS,
    RETREAT,
    SUPPORT,
    UNITS,
    DiplomacyBoard,
    Order,
    province,
    reach,
    steps,
)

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


def dumbbot_orders(board: DiplomacyBoard, power: str, rng: random.Random) -> list[str]:
    values = {unit: value * rng.uniform(1 - NOISE, 1 + NOISE) for unit, value in place_values(board, power).items()}
    if board.kind == MOVEMENT:
        return _movement_orders(board, power, values)
    return _adjustments(board, power, values) if board.kind == ADJUSTMENTS else _retreats(board, power, values)


@functools.lru_cache(len(POWERS))  # with press, a bot plans its orders again in each round of messages
def place_values(board: DiplomacyBoard, power: str) -> Values:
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


def _units_at_hand(board: DiplomacyBoard) -> dict[str, Counter[str]]:
    """By power and province: the units that are in it or can enter it."""
    return {
        power: Counter(place for unit in board.units[power] for place in (province(unit), *reach(unit)))
        for power in POWERS
    }


def _stake(board: DiplomacyBoard, power: str, centre: str, at_hand: dict[str, Counter[str]]) -> int:
    """The size of the centre's owner, or for the power's own centre, of the largest enemy that threatens it."""
    owner = next((other for other in POWERS if centre in board.centres[other]), None)
    if owner is None:
        return NEUTRAL_SIZE
    rivals = [other for other in POWERS if other != power and at_hand[other][centre]] if owner == power else [owner]
    return max((len(board.units[rival]) for rival in rivals), default=0)


def _movement_orders(board: DiplomacyBoard, power: str, values: Values) -> list[str]:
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


def _retreats(board: DiplomacyBoard, power: str, values: Values) -> list[str]:
    orders, taken = [], set()
    for unit in board.dislodged[power]:
        options = board.legal_orders[power][province(unit)]
        free = [goal for goal in steps(unit) if f"{unit} R {goal[2:]}" in options and province(goal) not in taken]
        if goal := max(free, key=values.__getitem__, default=None):
            taken.add(province(goal))
        orders.append(f"{unit} R {goal[2:]}" if goal else f"{unit} D")
    return orders


def _adjustments(board: DiplomacyBoard, power: str, values: Values) -> list[str]:
    """Builds the most valuable units, or disbands the least."""

    def value(order: str) -> float:
        return values[order.rpartition(" ")[0]]

    best = [max(options, key=value) for options in board.legal_orders[power].values()]
    return sorted(best, key=value, reverse=board.builds[power] > 0)[: board.orders_due(power)]


Strategy = Callable[[DiplomacyBoard, str, random.Random], list[str]]
Preference = Callable[[Order], bool]

NEUTRAL_CENTRES = frozenset(CENTRES).difference(*HOMES.values())


def random_orders(board: DiplomacyBoard, power: str, rng: random.Random) -> list[str]:
    return _preferring(board, power, rng)


def chaos_orders(board: DiplomacyBoard, power: str, rng: random.Random) -> list[str]:
    """Every unit moves."""
    return _preferring(board, power, rng, _moves)


def defensive_orders(board: DiplomacyBoard, power: str, rng: random.Random) -> list[str]:
    """Every unit supports a neighbour of its own side in place, or holds. It retreats to its centres if it can."""
    return _preferring(
        board,
        power,
        rng,
        lambda order: order.kind == SUPPORT and not order.destination and order.helped in board.units[power],
        lambda order: order.kind == RETREAT and order.destination in board.centres[power],
        _holds,
        _moves,
    )


def territorial_orders(board: DiplomacyBoard, power: str, rng: random.Random) -> list[str]:
    """Every unit stays on or enters one of the 12 neutral centres that the power lacks, or else moves anywhere."""
    wanted = NEUTRAL_CENTRES.difference(board.centres[power])
    return _preferring(
        board,
        power,
        rng,
        lambda order: _holds(order) and province(order.unit) in wanted,
        lambda order: _moves(order) and order.destination in wanted,
        _moves,
    )


def coordinated_orders(board: DiplomacyBoard, power: str, rng: random.Random) -> list[str]:
    """One unit attacks, those that can support it do, and the rest hold."""
    attack = _best_attack(board, power, rng) if board.kind == MOVEMENT else None
    if attack is None:
        return _preferring(board, power, rng, _holds, _moves)
    return _preferring(board, power, rng, lambda order: order == attack or _supports(order, attack), _holds)


def _best_attack(board: DiplomacyBoard, power: str, rng: random.Random) -> Order | None:
    """On a centre that the power lacks if possible, and with the most support. A unit that is taking one stays."""
    orders = [Order.parse(option) for options in board.legal_orders[power].values() for option in options]
    own = {province(unit) for unit in board.units[power]}
    wanted = set(CENTRES).difference(board.centres[power])
    attacks = [o for o in orders if _moves(o) and o.destination not in own and province(o.unit) not in wanted]
    rng.shuffle(attacks)

    def merit(attack: Order) -> tuple[bool, int]:
        return attack.destination in wanted, sum(_supports(order, attack) for order in orders)

    return max(attacks, key=merit, default=None)


def _preferring(board: DiplomacyBoard, power: str, rng: random.Random, *preferences: Preference) -> list[str]:
    """For each unit or build, a random order of the first kind that it has. With none of them, any order."""
    orders = []
    for options in rng.sample(list(board.legal_orders[power].values()), board.orders_due(power)):
        kinds = ([option for option in options if prefers(Order.parse(option))] for prefers in preferences)
        orders.append(rng.choice(next(filter(None, kinds), options)))
    return orders


def _moves(order: Order) -> bool:
    """By its own means: no bot that asks this orders a convoy."""
    return order.kind in (MOVE, RETREAT) and not order.by_convoy


def _holds(order: Order) -> bool:
    return order.kind == HOLD


def _supports(order: Order, move: Order) -> bool:
    return (order.kind, order.helped, order.destination) == (SUPPORT, move.unit, move.destination)


STRATEGIES: Mapping[str, Strategy] = {
    "random": random_orders,
    "chaos": chaos_orders,
    "defensive": defensive_orders,
    "territorial": territorial_orders,
    "coordinated": coordinated_orders,
    "dumbbot": dumbbot_orders,
}
