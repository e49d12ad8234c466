"""The standard notation of units and orders, such as `F STP/SC` and `A PAR S A MAR - BUR`."""

from typing import NamedTuple

HOLD, MOVE, SUPPORT, CONVOY, RETREAT, BUILD, DISBAND, WAIVE = "H", "-", "S", "C", "R", "B", "D", "WAIVE"


def province(unit: str) -> str:
    """
    >>> province("F STP/SC")
    'STP'
    """
    return unit[2:5]


class Order(NamedTuple):
    """
    >>> Order.parse("F MAO S F POR - SPA/NC")
    Order(unit='F MAO', kind='S', helped='F POR', destination='SPA', by_convoy=False)
    """

    unit: str
    kind: str
    helped: str | None = None
    """The unit that is supported or convoyed."""
    destination: str | None = None
    """The province that this unit, or the helped one, is to enter."""
    by_convoy: bool = False

    @classmethod
    def parse(cls, legal_order: str) -> "Order":
        if legal_order == WAIVE:
            return cls("", WAIVE)
        unit_type, location, kind, *rest = legal_order.split()
        unit = f"{unit_type} {location}"
        if kind in (SUPPORT, CONVOY):
            return cls(unit, kind, " ".join(rest[:2]), rest[3][:3] if rest[2:] else None)
        return cls(unit, kind, None, rest[0][:3] if rest else None, "VIA" in rest)
