"""Scripted players. Each is a function from a board, a power and a generator to all the orders that are due."""

import random
from collections.abc import Callable, Mapping

from ragen.env.diplomacy.board import CENTRES, HOMES, MOVEMENT, Board
from ragen.env.diplomacy.dumbbot import dumbbot_orders
from ragen.env.diplomacy.notation import HOLD, MOVE, RETREAT, SUPPORT, Order, province

Strategy = Callable[[Board, str, random.Random], list[str]]
Preference = Callable[[Order], bool]

NEUTRAL_CENTRES = frozenset(CENTRES).difference(*HOMES.values())


def random_orders(board: Board, power: str, rng: random.Random) -> list[str]:
    return _preferring(board, power, rng)


def chaos_orders(board: Board, power: str, rng: random.Random) -> list[str]:
    """Every unit moves."""
    return _preferring(board, power, rng, _moves)


def defensive_orders(board: Board, power: str, rng: random.Random) -> list[str]:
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


def territorial_orders(board: Board, power: str, rng: random.Random) -> list[str]:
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


def coordinated_orders(board: Board, power: str, rng: random.Random) -> list[str]:
    """One unit attacks, those that can support it do, and the rest hold."""
    attack = _best_attack(board, power, rng) if board.kind == MOVEMENT else None
    if attack is None:
        return _preferring(board, power, rng, _holds, _moves)
    return _preferring(board, power, rng, lambda order: order == attack or _supports(order, attack), _holds)


def _best_attack(board: Board, power: str, rng: random.Random) -> Order | None:
    """On a centre that the power lacks if possible, and with the most support. A unit that is taking one stays."""
    orders = [Order.parse(option) for options in board.legal_orders[power].values() for option in options]
    own = {province(unit) for unit in board.units[power]}
    wanted = set(CENTRES).difference(board.centres[power])
    attacks = [o for o in orders if _moves(o) and o.destination not in own and province(o.unit) not in wanted]
    rng.shuffle(attacks)

    def merit(attack: Order) -> tuple[bool, int]:
        return attack.destination in wanted, sum(_supports(order, attack) for order in orders)

    return max(attacks, key=merit, default=None)


def _preferring(board: Board, power: str, rng: random.Random, *preferences: Preference) -> list[str]:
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
