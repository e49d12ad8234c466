"""The scripted players in a game with negotiation. Some make promises, and the rest send nothing."""

import functools
import random
from collections.abc import Mapping
from typing import TYPE_CHECKING

from ragen.env.diplomacy.bots import STRATEGIES, Strategy
from ragen.env.diplomacy.press.deeds import living
from ragen.env.diplomacy.press.form import write_promises
from ragen.env.diplomacy.press.promises import AVOID, Pledge, possible_pledges
from ragen.env.diplomacy.replies import write_orders
from ragen.env.multi_agent import Bot

if TYPE_CHECKING:
    from ragen.env.diplomacy.press.env import DiplomacyPressEnv

SPEAKERS = ("coordinated", "dumbbot")
ATTEMPTS = 4
"""A bot remembers no plan. It plans again until the orders keep its word, and after this many plans it breaks it."""


def _reply(strategy: Strategy, speaks: bool, game: "DiplomacyPressEnv", seat: str, rng: random.Random) -> str:
    promised = game.office.promises(seat, game.board.phase)
    if game.is_negotiating:
        return write_promises(_offers(strategy, game, seat, rng) if speaks and not promised else ())
    for _ in range(ATTEMPTS):
        orders = strategy(game.board, seat, rng)
        if all(pledge.is_kept(orders) for pledge in promised):
            break
    return write_orders(orders)


def _offers(
    strategy: Strategy, game: "DiplomacyPressEnv", seat: str, rng: random.Random
) -> list[tuple[str, Pledge, str]]:
    """For each of the neighbours that it trusts most, a pledge that matters to it and that fits the bot's plan."""
    board, trust = game.board, game.office.relations[seat].trust
    plan = strategy(board, seat, rng)
    pledges = [pledge for pledge in possible_pledges(board, seat) if pledge.is_kept(plan)]
    rivals = [power for power in living(board) if power != seat]
    rng.shuffle(rivals)
    offers = []
    for rival in sorted(rivals, key=lambda power: -trust[power]):
        if welcome := [pledge for pledge in pledges if pledge.matters_to(rival, board)]:
            pledge = rng.choice(welcome)
            words = f"I will leave {pledge.subject} to you." if pledge.kind == AVOID else "Count on my help."
            offers.append((rival, pledge, words))
    return offers[: game.config.max_messages]


BOTS: Mapping[str, Bot] = {name: functools.partial(_reply, play, name in SPEAKERS) for name, play in STRATEGIES.items()}
