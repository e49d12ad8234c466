"""Recognises the rows of a spreadsheet that add up the others, such as a closing "Total"."""

import logging
import re
from collections.abc import Sequence

log = logging.getLogger(__name__)

_TITLE = re.compile(
    r"[\s*]*(?:(?:grand|sub|overall)[ -]?)?"
    r"(?:(?-i:\w+ Total)|totals?|sum|average|avg|mean|median|count|min(?:imum)?|max(?:imum)?|overall|Σ"
    r"|summe|gesamt(?:summe|ergebnis)?|ergebnis|mittelwert|somme|moyenne|suma|promedio|totaal|totale|razem"
    r"|итого|всего|合计|总计|小计|合計|総計|小計|합계)"
    r"(?: (?:g[eé]n[eé]ral|rows?|questions?|problems?|items?))?[\s*:.]*(?:\(?\d+(?: \w+)?\)?)?",
    re.IGNORECASE,
)
_FIGURE = re.compile(r"[-+\u2212($€£¥\s]*(?:\d[\d.,'\s]*(?:[eE][+-]?\d+)?)?[-)%€\s]*|=[A-Z]+\(.*\)|#[A-Z/0]+[!?]?|nan")
"""A number, a dash, a formula, a spreadsheet's error, or nothing."""
_LONGEST = 60


def is_summary(where: str, wanted: Sequence[object], cells: Sequence[object]) -> bool:
    """Whether a row has only figures and a title such as "Total". `wanted` are those of its `cells` that are read.

    The first of them is what makes a row a task, such as the question. That must be the title or empty, so a task
    whose topic or answer happens to be "Mean" is kept.
    """
    is_titled = _is_title(wanted[0])
    if wanted[0] not in (None, "") and not is_titled:
        return False
    others = [cell for cell in (wanted if is_titled else cells) if not _is_figure(cell)]
    if not others or not all(map(_is_title, others)):
        return False
    log.info("%s is read as a spreadsheet's '%s' row, not as a task.", where, others[0])
    return True


def _is_title(cell: object) -> bool:
    return isinstance(cell, str) and len(cell) <= _LONGEST and _TITLE.fullmatch(cell) is not None


def _is_figure(cell: object) -> bool:
    if isinstance(cell, str):
        return len(cell) <= _LONGEST and _FIGURE.fullmatch(cell) is not None
    return not isinstance(cell, dict | list)
