"""What some of reasoning-gym's scorers must be kept from, or would get wrong."""

import re
from fractions import Fraction
from typing import Any

from ragen.env.countdown.expression import ExpressionError, evaluate

_ARITHMETIC = re.compile(r"(?!.*(?:\*\*|//))[-+*/() 0-9]+")
_FUNCTIONS = "sqrt|exp|log|ln|Abs|pi|a?(?:sin|cos|tan|cot|sec|csc)h?"
_FORMULA = re.compile(rf"(?:[-+*/(). 0-9]|(?:{_FUNCTIONS}|[A-Za-z])(?![A-Za-z]))+")
_GRID = re.compile(r"[-\[\],'\"_A-Z0-9\s]+", re.ASCII)

EVALUATING = {
    "binary_matrix": _GRID,
    "countdown": _ARITHMETIC,
    "intermediate_integration": _FORMULA,
    "n_queens": _GRID,
    "polynomial_multiplication": _FORMULA,
    "puzzle24": _ARITHMETIC,
    "simple_integration": _FORMULA,
    "spiral_matrix": _GRID,
    "string_insertion": _GRID,
}
"""The tasks whose scorer passes the answer to `eval` or SymPy's `parse_expr`, with the form that it must have.

The sandbox protects the user. The form protects the reward: `integrate(...)` would have SymPy do the work.
"""

_OR = re.compile(r"\bor\b")
_NAN = re.compile(r"\bnan", re.IGNORECASE)


def is_admissible(task: str, answer: str, reference: str | None) -> bool:
    """Several scorers read only the first of "3 or 4", and one takes NaN to be near every number."""
    if task in EVALUATING and not EVALUATING[task].fullmatch(answer):
        return False
    return not any(word.search(answer) and not word.search(reference or "") for word in (_OR, _NAN))


def own_score(task: str, answer: str, entry: dict[str, Any]) -> float | None:
    """The score for a task whose scorer lets one fixed answer win every time. None for the others."""
    if task == "game_of_life_halting":  # it compares bool("True") with bool("False")
        return float(answer.casefold() == entry["answer"].casefold())
    if task == "puzzle24":  # it takes any four numbers, and rounds down
        numbers = sorted(map(int, re.findall(r"[0-9]+", answer)))
        return float(numbers == sorted(entry["metadata"]["numbers"]) and _value(answer) == 24)
    return None


def _value(expression: str) -> Fraction | None:
    try:
        return evaluate(expression)
    except (ExpressionError, ZeroDivisionError):
        return None
