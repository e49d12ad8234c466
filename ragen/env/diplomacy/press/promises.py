"""What a power can promise about its next orders, and whether it did so."""

from collections.abc import Sequence
from typing import NamedTuple

from ragen.env.diplomacy.board import Board, reach
from ragen.env.diplomacy.notation import HOLD, Order, province
from ragen.env.diplomacy.press.deeds import beneficiary, moves

ORDER, AVOID = "order", "avoid"


class Pledge(NamedTuple):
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

    def matters_to(self, power: str, board: Board) -> bool:
        """Whether it helps a unit of `power`, or leaves it a province that it holds or could enter."""
        if self.kind == AVOID:
            return self.subject in {*board.centres[power], *_occupied(board, power), *_borders(board, power)}
        return beneficiary(board, Order.parse(self.subject)) == power


def possible_pledges(board: Board, power: str) -> list[Pledge]:
    """Those that `power` could both keep and break."""
    orders = [Pledge(ORDER, order) for options in board.legal_orders[power].values() for order in options]
    return orders + [Pledge(AVOID, place) for place in sorted(_borders(board, power))]


def _occupied(board: Board, power: str) -> set[str]:
    return {province(unit) for unit in board.units[power]}


def _borders(board: Board, power: str) -> set[str]:
    return {place for unit in board.units[power] for place in reach(unit)} - _occupied(board, power)
