"""Scripted players. Each is a function from a board, a power and a generator to all the orders that are due."""

import random
from collections.abc import Callable, Mapping

from ragen.env.diplomacy.board import Board

Strategy = Callable[[Board, str, random.Random], list[str]]


def random_orders(board: Board, power: str, rng: random.Random) -> list[str]:
    slots = rng.sample(list(board.legal_orders[power].values()), board.orders_due(power))
    return [rng.choice(options) for options in slots]


STRATEGIES: Mapping[str, Strategy] = {"random": random_orders}
