"""A calculator. It walks the syntax tree of an expression, and never runs it."""

import ast
import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

Number = Fraction | float
MAX_LENGTH = 1000
MAX_BITS = 10_000
"""About 3,000 digits. Arithmetic cannot be interrupted, so a larger result is refused before it is computed."""


def calculator(expression: str) -> str:
    """Work out an arithmetic expression, such as (3 + 4) * 2 ** 5 / sqrt(7)."""
    if len(expression) > MAX_LENGTH:
        raise ValueError(f"the expression is longer than {MAX_LENGTH} characters")
    try:
        value = _value(ast.parse(expression.strip().replace("^", "**"), mode="eval").body)
    except ZeroDivisionError:
        raise ZeroDivisionError("division by zero") from None
    if isinstance(value, float):
        return f"{value:.12g}"
    if value.denominator == 1:
        return str(value)
    decimal = f"{float(value):.12g}"
    return decimal if Fraction(decimal) == value else f"{value}, or about {decimal}"


def _value(node: ast.expr) -> Number:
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
    raise ValueError(f"cannot work out '{ast.unparse(node):.60}'. Use numbers, + - * / // % **, brackets and {names}")


def _checked(result: Any) -> Number:
    if isinstance(result, complex) or (isinstance(result, float) and not math.isfinite(result)):
        raise ValueError("the result is not a finite real number")
    if _bits(result) > MAX_BITS:
        raise OverflowError("the result has too many digits")
    return result if isinstance(result, float) else Fraction(result)


def _bits(number: Number) -> int:
    return 0 if isinstance(number, float) else max(number.numerator.bit_length(), number.denominator.bit_length())


def _power(base: Number, exponent: Number) -> Any:
    if (_bits(base) - 1) * abs(Fraction(exponent)) > MAX_BITS:
        raise OverflowError("the result has too many digits")
    return base**exponent


def _whole(function: Callable[..., int], most: float = math.inf) -> Callable[..., int]:
    def call(*numbers: Number) -> int:
        if any(number != int(number) or number > most for number in numbers):
            raise ValueError(f"{function.__name__} takes whole numbers" + (f" up to {most}" if most < math.inf else ""))
        return function(*map(int, numbers))

    return call


def _round(number: Number, digits: Number = Fraction(0)) -> Number:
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
