"""Evaluates arithmetic written by a model, exactly and without running it as code."""

import re
from fractions import Fraction

MAX_LENGTH = 500
MAX_DEPTH = 30

_TOKEN = re.compile(r"[0-9]+|\S")
_TYPESET = str.maketrans("\N{MULTIPLICATION SIGN}\N{MIDDLE DOT}\N{DIVISION SIGN}\N{MINUS SIGN}", "**/-")


class ExpressionError(ValueError):
    """The text is not an expression of whole numbers, + - * / and round brackets."""


def evaluate(text: str) -> Fraction:
    """The value of `text`. Raises `ExpressionError` or `ZeroDivisionError` where it has none.

    >>> evaluate("8 / (3 - 8 / 3)")
    Fraction(24, 1)
    """
    if len(text) > MAX_LENGTH:
        raise ExpressionError(f"longer than {MAX_LENGTH} characters")
    tokens = ["", *reversed(_TOKEN.findall(text.translate(_TYPESET)))]  # a stack, with "" for the end of the text
    value = _sum(tokens, depth=0)
    _expect(tokens, "")
    return value


def _sum(tokens: list[str], depth: int) -> Fraction:
    value = _product(tokens, depth)
    while tokens[-1] in ("+", "-"):
        operator, term = tokens.pop(), _product(tokens, depth)
        value = value + term if operator == "+" else value - term
    return value


def _product(tokens: list[str], depth: int) -> Fraction:
    value = _factor(tokens, depth)
    while tokens[-1] in ("*", "/"):
        operator, factor = tokens.pop(), _factor(tokens, depth)
        value = value * factor if operator == "*" else value / factor
    return value


def _factor(tokens: list[str], depth: int) -> Fraction:
    if depth > MAX_DEPTH:
        raise ExpressionError(f"nested more than {MAX_DEPTH} deep")
    match tokens.pop():
        case "+":
            return _factor(tokens, depth + 1)
        case "-":
            return -_factor(tokens, depth + 1)
        case "(":
            value = _sum(tokens, depth + 1)
            _expect(tokens, ")")
            return value
        case digits if digits.isascii() and digits.isdigit():
            return Fraction(int(digits))
        case other:
            raise ExpressionError(f"expected a number, found {other or 'the end'}")


def _expect(tokens: list[str], wanted: str) -> None:
    if (found := tokens.pop()) != wanted:
        raise ExpressionError(f"expected {wanted or 'the end'}, found {found or 'the end'}")
