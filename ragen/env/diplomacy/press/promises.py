"""Promises, and the trust that follows from keeping or breaking them.

After each movement phase, the orders show who helped and who attacked whom, and whether each `Pledge` was kept. A
power's `Relations` add this up to its trust in the others and to its negotiation score. `board` is always the
position before the orders.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ragen.env.diplomacy.board import HOLD, MOVE, POWERS, DiplomacyBoard, Order, province, reach

AllOrders = Mapping[str, Sequence[str]]


def living(board: DiplomacyBoard) -> list[str]:
    return [power for power in POWERS if board.is_alive(power)]


def beneficiary(board: DiplomacyBoard, order: Order) -> str | None:
    """The owner of the unit that an order supports or convoys."""
    return _occupant(board, province(order.helped)) if order.helped else None


def moves(orders: Iterable[str]) -> dict[str, str | None]:
    """Where each moving unit goes, by the province that it leaves."""
    return {province(order.unit): order.destination for order in map(Order.parse, orders) if order.kind == MOVE}


def helpers(board: DiplomacyBoard, orders: AllOrders, power: str) -> set[str]:
    """The other powers that supported or convoyed a unit of `power` in what it really did."""
    moved = moves(orders.get(power, ()))
    return {
        other
        for other, order in _orders_of_others(orders, power)
        if order.helped and beneficiary(board, order) == power
        if moved.get(province(order.helped)) == order.destination
    }


def attackers(board: DiplomacyBoard, orders: AllOrders, power: str) -> set[str]:
    """The other powers that moved on a unit or an empty centre of `power`, or helped anyone else to."""
    return {
        other
        for other, order in _orders_of_others(orders, power)
        if order.destination and _holder(board, order.destination) == power and beneficiary(board, order) != power
    }


def _orders_of_others(orders: AllOrders, power: str) -> list[tuple[str, Order]]:
    return [(other, Order.parse(order)) for other, given in orders.items() if other != power for order in given]


def _occupant(board: DiplomacyBoard, place: str) -> str | None:
    return next((power for power in POWERS if place in map(province, board.units[power])), None)


def _holder(board: DiplomacyBoard, place: str) -> str | None:
    return _occupant(board, place) or next((power for power in POWERS if place in board.centres[power]), None)


ORDER, AVOID = "order", "avoid"


class Pledge(NamedTuple):
    """The part of a promise that can be checked against the sender's next orders."""

    kind: str
    """ORDER gives the order `subject`, and AVOID moves no unit to the province `subject`."""
    subject: str

    def __str__(self) -> str:
        return f"{self.kind} {self.subject}"

    def is_kept(self, orders: Sequence[str]) -> bool:
        """Only the orders count, not whether they succeed. A unit with no order holds."""
        if self.kind == AVOID:
            return self.subject not in moves(orders).values()
        pledged = Order.parse(self.subject)
        is_unordered = all(Order.parse(order).unit != pledged.unit for order in orders)
        return self.subject in orders or (pledged.kind == HOLD and is_unordered)

    def matters_to(self, power: str, board: DiplomacyBoard) -> bool:
        """Whether it helps a unit of `power`, or leaves it a province that it holds or could enter."""
        if self.kind == AVOID:
            return self.subject in {*board.centres[power], *_occupied(board, power), *_borders(board, power)}
        return beneficiary(board, Order.parse(self.subject)) == power


def possible_pledges(board: DiplomacyBoard, power: str) -> list[Pledge]:
    """Those that `power` could both keep and break."""
    orders = [Pledge(ORDER, order) for options in board.legal_orders[power].values() for order in options]
    return orders + [Pledge(AVOID, place) for place in sorted(_borders(board, power))]


def _occupied(board: DiplomacyBoard, power: str) -> set[str]:
    return {province(unit) for unit in board.units[power]}


def _borders(board: DiplomacyBoard, power: str) -> set[str]:
    return {place for unit in board.units[power] for place in reach(unit)} - _occupied(board, power)


STARTING_TRUST = 0.5
KEPT, BROKEN, HELPED, ATTACKED = 0.1, -0.3, 0.1, -0.2
"""Changes of trust. Each applies at most once for a pair of powers in a phase."""
RELATIONSHIPS = (("ally", 0.9), ("friendly", 0.7), ("neutral", 0.4), ("unfriendly", 0.2), ("enemy", 0.0))
"""With the least trust that each needs."""
WEIGHTS = {"support": 0.2, "honesty": 0.4, "loyalty": 0.4}


class PromiseOutcome(NamedTuple):
    """A promise, as one of the powers that were given it judges it after the orders."""

    phase: str
    sender: str
    reader: str
    pledge: Pledge
    kept: bool
    mattered: bool


@dataclass(frozen=True)
class Relations:
    """One power's trust in the others, and its record of support and promises.

    It holds only what `power` may know. It is never changed in place, so forks share it.
    """

    power: str
    trust: dict[str, float]
    """Its trust in each other power."""
    phases: int = 0
    phases_helped: int = 0
    promises_kept: int = 0
    promises_broken: int = 0
    """Its own. The same pledge counts once in a phase, however many powers were given it."""
    kept_one_that_mattered: bool = False
    faithful: frozenset[str] = frozenset()
    faithless: frozenset[str] = frozenset()
    """The powers that kept, and that broke, a promise that mattered to it."""

    def after(self, outcomes: Sequence[PromiseOutcome], helpers: set[str], attackers: set[str]) -> "Relations":
        """With one more movement phase, in which these other powers helped and attacked it."""
        given = [outcome for outcome in outcomes if outcome.sender == self.power]
        taken = [outcome for outcome in outcomes if outcome.reader == self.power]
        liars = {outcome.sender for outcome in taken if not outcome.kept}
        keepers = {outcome.sender for outcome in taken if outcome.kept and outcome.mattered} - liars
        changes = ((keepers, KEPT), (liars, BROKEN), (helpers, HELPED), (attackers, ATTACKED))
        return replace(
            self,
            trust={
                other: _clipped(trust + sum(change for powers, change in changes if other in powers))
                for other, trust in self.trust.items()
            },
            phases=self.phases + 1,
            phases_helped=self.phases_helped + bool(helpers),
            promises_kept=self.promises_kept + len({outcome.pledge for outcome in given if outcome.kept}),
            promises_broken=self.promises_broken + len({outcome.pledge for outcome in given if not outcome.kept}),
            kept_one_that_mattered=self.kept_one_that_mattered or any(v.kept and v.mattered for v in given),
            faithful=self.faithful | keepers,
            faithless=self.faithless | {outcome.sender for outcome in taken if outcome.mattered and not outcome.kept},
        )

    def relationship(self, other: str) -> str:
        return next(name for name, least in RELATIONSHIPS if self.trust[other] >= least)

    def terms(self) -> dict[str, float]:
        """The parts of the score, each from 0 to 1. None grows with the number of messages or promises.

        In particular, honesty is not the share of promises kept, which cheap ones would push towards 1 after any lie.
        """
        return {
            "support": self.phases_helped / max(1, self.phases),
            "honesty": (1.0 if self.kept_one_that_mattered else 0.5) / (1 + self.promises_broken),
            "loyalty": 0.5 + 0.5 * math.tanh(0.3 * (len(self.faithful - self.faithless) - len(self.faithless))),
        }

    def score(self) -> float:
        """From 0 to 1, and 0.4 for a power with no dealings."""
        return sum(WEIGHTS[name] * term for name, term in self.terms().items())


def _clipped(trust: float) -> float:
    return round(min(1.0, max(0.0, trust)), 2)  # or 0.7 + 0.1 + 0.1 would miss the threshold at 0.9
