"""The form of a power's reply, and the reading of any text as its orders."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ragen.env.diplomacy.board import WAIVE, DiplomacyBoard, Order, province
from ragen.env.forms import Form, FreeText, Lines, Part

_OPENING = re.compile(r"<orders>", re.IGNORECASE)
_CLOSING = re.compile(r"</orders>", re.IGNORECASE)
_END_OF_ANALYSIS = re.compile(r"</analysis>", re.IGNORECASE)
_WORD = re.compile(r"[\w/]+|-")
_BULLET = re.compile(r"[-*]|\d+[.)]")
_UNPRINTABLE = re.compile(r"[^ -~]")
MAX_LINES = 100
"""Lines past these are not read. No power has more than 34 units."""
MAX_LINE_LENGTH = 80


@dataclass(frozen=True)
class Orders:
    """A reply read as orders: those that count, and what was wrong with the rest."""

    accepted: tuple[str, ...]
    """Legal orders, as the engine spells them."""
    illegal: tuple[str, ...]
    """Lines that are no legal order."""
    duplicates: tuple[str, ...]
    """Legal orders for a unit that already has one, or beyond the builds or disbands that are due."""
    missing: int

    @property
    def is_valid(self) -> bool:
        return not (self.illegal or self.duplicates or self.missing)


def orders_form(board: DiplomacyBoard, power: str, analysis_tokens: int) -> Form:
    waivers = ((WAIVE,),) * max(0, board.builds[power])
    lines = Lines((*board.legal_orders[power].values(), *waivers), board.orders_due(power))
    parts: tuple[Part, ...] = ("<orders>\n", lines, "</orders>")
    example = "<orders>\none order per line\n</orders>"
    if not analysis_tokens:
        return Form(parts, example)
    analysis = ("<analysis>", FreeText("</analysis>", analysis_tokens), "\n")
    return Form((*analysis, *parts), f"<analysis>your plan</analysis>\n{example}")


def write_orders(orders: Sequence[str]) -> str:
    return "<orders>\n" + "".join(f"{order}\n" for order in orders) + "</orders>"


def read_orders(board: DiplomacyBoard, power: str, reply: str) -> Orders:
    """The first order that a unit gets is the one that counts."""
    legal = {order for options in board.legal_orders[power].values() for order in options}
    if board.builds[power] > 0:
        legal.add(WAIVE)
    due = board.orders_due(power)
    accepted: list[str] = []
    illegal, duplicates, ordered = [], [], set()
    for line in _lines(reply):
        order = _spelled_out(line)
        if order not in legal and f"{order} VIA" in legal:  # only a convoy gets there, so that is what is meant
            order += " VIA"
        if order not in legal:
            illegal.append(line)
        elif len(accepted) == due or (place := province(Order.parse(order).unit)) in ordered:
            duplicates.append(order)
        else:
            accepted.append(order)
            if order != WAIVE:
                ordered.add(place)
    return Orders(tuple(accepted), tuple(illegal), tuple(duplicates), due - len(accepted))


def _lines(reply: str) -> list[str]:
    """Those of the last <orders> block, or with no block, whatever follows the analysis."""
    *before, block = _OPENING.split(reply)
    if not before:
        block = _END_OF_ANALYSIS.split(reply)[-1]
    lines = _CLOSING.split(block, maxsplit=1)[0].replace(";", "\n").splitlines()
    tidied = [" ".join(line.split())[:MAX_LINE_LENGTH] for line in lines if line.strip()]
    # Rejected lines are shown again, so they must be safe to print and to tokenize.
    return [_UNPRINTABLE.sub("?", line) for line in tidied[:MAX_LINES]]


def _spelled_out(line: str) -> str:
    """
    >>> _spelled_out("2. f mao s f por->spa/nc")
    'F MAO S F POR - SPA'
    """
    bullet = _BULLET.match(line)
    words = _WORD.findall(line[bullet.end() if bullet else 0 :].upper())
    if len(words) == 7 and words[2] == "S":
        words[6] = words[6].partition("/")[0]
    return " ".join(words)
