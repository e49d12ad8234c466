"""Evaluates arithmetic that a model wrote. It walks the expression's syntax tree, and never runs it as code.

`evaluate` takes all that the calculator tool offers. `evaluate_basic` takes only what puzzles such as Countdown allow.
"""

import ast
import math
import operator
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

Real = Fraction | float
MAX_BITS = 10_000
"""About 3,000 digits. Arithmetic cannot be interrupted, so a larger result is refused before it is computed."""
MAX_BASIC_LENGTH = 500
MAX_BASIC_DEPTH = 30
"""How many brackets and signs may be open at once."""

_TYPESET = str.maketrans("\N{MULTIPLICATION SIGN}\N{MIDDLE DOT}\N{DIVISION SIGN}\N{MINUS SIGN}", "**/-")


class ExpressionError(ValueError):
    """The text is not an expression that `evaluate_basic` takes."""


def evaluate(expression: str) -> Real:
    """The value of an expression in Python's syntax. It is an exact fraction, unless a function gives a float."""
    return _value(ast.parse(expression, mode="eval").body)


def evaluate_basic(text: str) -> Fraction:
    """The value of whole numbers joined by + - * / and round brackets. Raises `ExpressionError` or `ZeroDivisionError`.

    >>> evaluate_basic("8 / (3 - 8 / 3)")
    Fraction(24, 1)
    """
    if len(text) > MAX_BASIC_LENGTH:
        raise ExpressionError(f"longer than {MAX_BASIC_LENGTH} characters")
    if not re.fullmatch(r"[-+*/()0-9\s]*", text := text.translate(_TYPESET)):
        raise ExpressionError("only whole numbers, + - * / and round brackets are allowed")
    tokens = [token.lstrip("0") or "0" for token in re.findall(r"[0-9]+|\S", text)]  # Python refuses 007
    still_open = ""
    for previous, token in zip(["(", *tokens], tokens, strict=False):
        if token == "(" or (token in "+-" and previous in "(+-*/"):
            still_open += token
        elif token not in "+-*/":  # a number or a closing bracket ends the signs before it
            still_open = (still_open[:-1] if token == ")" else still_open).rstrip("+-")
        if len(still_open) > MAX_BASIC_DEPTH:
            raise ExpressionError(f"nested more than {MAX_BASIC_DEPTH} deep")
    try:
        return Fraction(evaluate(" ".join(tokens)))  # the spaces keep ** and // from being operators
    except (SyntaxError, ValueError):
        raise ExpressionError("the numbers, operators and brackets do not form an expression") from None


def _value(node: ast.expr) -> Real:
    match node:
        case ast.Constant(int() | float() as number) if not isinstance(number, bool):
            return Fraction(repr(number))  # so that 0.1 is one tenth
        case ast.Name(name) if name in _CONSTANTS:
            return _CONSTANTS[name]
        case ast.UnaryOp(ast.UAdd() | ast.USub() as sign, operand):
            return -_value(operand) if isinstance(sign, ast.USub) else _value(operand)
        case ast.BinOp(left, symbol, right) if type(symbol) in _OPERATORS:
            return _checked(_OPERATORS[type(symbol)](_value(left), _value(right)))
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            return _checked(_FUNCTIONS[name](*map(_value, arguments)))
    names = ", ".join([*_CONSTANTS, *_FUNCTIONS])
    advice = f"Use numbers, + - * / // % **, brackets and {names}"
    raise ValueError(f"cannot work out '{ast.unparse(node):.60}'. {advice}")


def _checked(result: Any) -> Real:
    if isinstance(result, complex) or (isinstance(result, float) and not math.isfinite(result)):
        raise ValueError("the result is not a finite real number")
    if _bits(result) > MAX_BITS:
        raise OverflowError("the result has too many digits")
    return result if isinstance(result, float) else Fraction(result)


def _bits(number: Real) -> int:
    return 0 if isinstance(number, float) else max(number.numerator.bit_length(), number.denominator.bit_length())


def _power(base: Real, exponent: Real) -> Any:
    if (_bits(base) - 1) * abs(Fraction(exponent)) > MAX_BITS:
        raise OverflowError("the result has too many digits")
    return base**exponent


def _whole(function: Callable[..., int], most: float = math.inf) -> Callable[..., int]:
    def call(*numbers: Real) -> int:
        if any(number != int(number) or number > most for number in numbers):
            raise ValueError(f"{function.__name__} takes whole numbers" + (f" up to {most}" if most < math.inf else ""))
        return function(*map(int, numbers))

    return call


def _round(number: Real, digits: Real = Fraction(0)) -> Real:
    """Halves go away from zero, as at school."""
    scale = _power(Fraction(10), Fraction(int(digits)))
    return math.floor(abs(Fraction(number)) * scale + Fraction(1, 2)) / scale * (-1 if number < 0 else 1)


_CONSTANTS = {"pi": math.pi, "e": math.e}
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "min": min,
    "max": max,
    "round": _round,
    **{name: getattr(math, name) for name in ("floor", "ceil", "sqrt", "exp", "log", "sin", "cos", "tan")},
    "gcd": _whole(math.gcd),
    "factorial": _whole(math.factorial, 1000),
    "comb": _whole(math.comb, 5000),
}
