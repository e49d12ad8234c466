"""Whom the orders of a movement phase help and attack. `board` is always the position before them."""

from collections.abc import Iterable, Mapping, Sequence

from ragen.env.diplomacy.board import POWERS, Board
from ragen.env.diplomacy.notation import MOVE, Order, province

AllOrders = Mapping[str, Sequence[str]]


def living(board: Board) -> list[str]:
    return [power for power in POWERS if board.is_alive(power)]


def beneficiary(board: Board, order: Order) -> str | None:
    """The owner of the unit that an order supports or convoys."""
    return _occupant(board, province(order.helped)) if order.helped else None


def moves(orders: Iterable[str]) -> dict[str, str | None]:
    """Where each moving unit goes, by the province that it leaves."""
    return {province(order.unit): order.destination for order in map(Order.parse, orders) if order.kind == MOVE}


def helpers(board: Board, orders: AllOrders, power: str) -> set[str]:
    """The other powers that supported or convoyed a unit of `power` in what it really did."""
    moved = moves(orders.get(power, ()))
    return {
        other
        for other, order in _orders_of_others(orders, power)
        if order.helped and beneficiary(board, order) == power
        if moved.get(province(order.helped)) == order.destination
    }


def attackers(board: Board, orders: AllOrders, power: str) -> set[str]:
    """The other powers that moved on a unit or an empty centre of `power`, or helped anyone else to."""
    return {
        other
        for other, order in _orders_of_others(orders, power)
        if order.destination and _holder(board, order.destination) == power and beneficiary(board, order) != power
    }


def _orders_of_others(orders: AllOrders, power: str) -> list[tuple[str, Order]]:
    return [(other, Order.parse(order)) for other, given in orders.items() if other != power for order in given]


def _occupant(board: Board, place: str) -> str | None:
    return next((power for power in POWERS if place in map(province, board.units[power])), None)


def _holder(board: Board, place: str) -> str | None:
    return _occupant(board, place) or next((power for power in POWERS if place in board.centres[power]), None)
