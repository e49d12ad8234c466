"""The calculator tool."""

from fractions import Fraction

from ragen.env.arithmetic import evaluate

MAX_LENGTH = 1000


def calculator(expression: str) -> str:
    """Work out an arithmetic expression, such as (3 + 4) * 2 ** 5 / sqrt(7)."""
    if len(expression) > MAX_LENGTH:
        raise ValueError(f"the expression is longer than {MAX_LENGTH} characters")
    try:
        value = evaluate(expression.strip().replace("^", "**"))
    except ZeroDivisionError:
        raise ZeroDivisionError("division by zero") from None
    if isinstance(value, float):
        return f"{value:.12g}"
    if value.denominator == 1:
        return str(value)
    decimal = f"{float(value):.12g}"
    return decimal if Fraction(decimal) == value else f"{value}, or about {decimal}"
