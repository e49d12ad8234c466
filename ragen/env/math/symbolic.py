"""Compares formulas with math-verify. Only the helper process imports this, because it changes SymPy."""

import re
from typing import Any

import math_verify
import sympy
import sympy.physics.units  # `simplify` needs it, and importing it needs the real `parse_expr`
from latex2sympy2_extended import NormalizationConfig, latex2sympy  # type: ignore[import-untyped]
from sympy.parsing import sympy_parser

from ragen.env.math.number import without_units

ALL_PLACES = 1000

# The parser's own removal of units would read "3 \text{ or 4}" as 3.
_NORMALIZATION = NormalizationConfig(
    basic_latex=True, units=False, malformed_operators=True, nits=True, boxed="none", equations=False
)
# It also adds up numbers that stand side by side, and drops a subscript: "3 4" and "3(4)" would be 7, and "3_4" 3.
_SIDE_BY_SIDE = re.compile(r"(?<![_^0-9.])(?<!frac )[0-9.]+(?:\s|\\q?quad|\\ldots)+[0-9]")
_PRODUCT = re.compile(r"(?<![_^0-9.])([0-9.]+\)?)(?=\(-?[0-9])")
_SUBSCRIPTED_NUMBER = re.compile(r"[0-9]_\{?([0-9a-z]+)")
_SIGNS = str.maketrans({"π": r"\pi ", "∞": r"\infty ", "\xd7": r"\times ", "·": r"\cdot ", "√": r"\sqrt "})
_WARM_UP = (r"\frac{\sqrt{8}}{2}+3x^2-(x+1)^2", r"(1,\frac{\pi}{2}]", r"y=2\times10^{-3}", "(1, -2)", "1, 2.5", "6+5i")


class Verifier:
    def __init__(self) -> None:
        sympy_parser.parse_expr = _number_only
        sympy_parser.eval_expr = _never
        # Each call starts from a copy of this process, so what is slow the first time is done now.
        for example in _WARM_UP:
            self.equal(example, r"2\sqrt{3}", None)

    def equal(self, result: str, label: str, places: int | None) -> bool:
        """With no `places`, decimals are not rounded."""
        result, label = without_units(result), without_units(label)
        if result == label or (len(label) > 1 and label.isalpha() and result.casefold() == label.casefold()):
            return True
        if set(_SUBSCRIPTED_NUMBER.findall(result)) - set(_SUBSCRIPTED_NUMBER.findall(label)):
            return False
        wanted, rounding = _parsed(label), places or ALL_PLACES
        return all(
            math_verify.verify(wanted, given, float_rounding=rounding, timeout_seconds=None)
            for given in _claims(result, label)
        )


def _claims(result: str, label: str) -> list[Any]:
    """An equation that stands for a value claims each of its sides. math-verify would check only the last."""
    if "=" in label or "," in result or not re.search(r"(?<![<>!])=", result):
        return [_parsed(result)]
    first, *others = map(_parsed, result.split("="))
    return others if getattr(first, "free_symbols", True) else [first, *others]


def _parsed(text: str) -> Any:
    """The whole text as one formula, or None. `math_verify.parse` would pick a number out of it, the 4 of "3 or 4"."""
    text = _PRODUCT.sub(r"\1\\cdot", text).translate(_SIGNS).replace("**", "^").replace("%", r"\%")
    if _SIDE_BY_SIDE.search(text):
        return None
    try:
        return latex2sympy(text, is_real=None, normalization_config=_NORMALIZATION)
    except Exception:  # it raises nothing more specific
        return None


def _number_only(text: str, *_: object, **__: object) -> Any:
    """Stands in for `parse_expr`, through which SymPy would `eval` any text that it is handed."""
    return sympy.Rational(text) if re.fullmatch(r"[-+0-9/]+", text) else sympy.Float(text)


def _never(*_: object) -> None:
    raise ValueError("text is never run as code")
