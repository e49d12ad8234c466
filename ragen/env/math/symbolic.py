"""Compares formulas with SymPy. Only the helper process imports this, because it changes SymPy.

latex2sympy2_extended, the parser of math-verify, reads them. math-verify's own comparison is not used, because its
tolerance is absolute: it takes any two small values to be equal.
"""

import functools
import random
import re
from fractions import Fraction
from typing import Any

import sympy
import sympy.physics.units  # `simplify` needs it, and importing it needs the real `parse_expr`
from latex2sympy2_extended import NormalizationConfig, normalize_latex
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, _Latex2Sympy
from sympy.parsing import sympy_parser

from ragen.env.math.comparison import INEQUALITY, AnswerComparison, QuestionHints
from ragen.env.math.notation import FUNCTIONS, enclosed, has_words, split, without_separators
from ragen.env.math.values import is_rounding, same_value

POINTS = 8
"""How many values of its variables a formula is tried at, where SymPy finds no proof."""

_NORMALIZATION = NormalizationConfig(
    basic_latex=True, units=False, malformed_operators=True, nits=True, boxed="none", equations=False
)
_SIDE_BY_SIDE = re.compile(r"(?<![_^0-9.])(?<!frac )[0-9.]+(?:\s|\\ldots)+[0-9]")
_SUBSCRIPTED_NUMBER = re.compile(r"[0-9]_\{?([0-9a-z]+)")  # the parser reads "3_4" as 3
_MIXED_NUMBER = r"(?<![_^0-9.])(?<![_^] )(?<!sqrt)(?<!sqrt )([0-9]+) ?(\\frac ?(?:\{[0-9]+\} ?\{[0-9]+\}|[0-9]{2}))"
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in {
        r"\*\*": "^",
        r"(?<=[0-9]) ?x ?(?=10 ?\^)": r"\\times ",
        r"\^ ?(-[0-9]+)": r"^{\1}",
        r"(?<![0-9.])([0-9.]+)[eE]([+-]?[0-9]+)": r"(\1\\cdot 10^{\2})",
        _MIXED_NUMBER: r"(\1+\2)",
        rf"(?<![\\a-zA-Z])({FUNCTIONS})(?![a-zA-Z])": r"\\\1",
        r"\\sqrt ?([0-9]{2,})": r"\\sqrt{\1}",
        r"\\sqrt ?\(((?:[^()]|\([^()]*\))*)\)": r"\\sqrt{\1}",
        r"\^ ?\(((?:[^()]|\([^()]*\))*)\)": r"^{\1}",
        r"([0-9.]+) ?°": r"(\1\\pi/180)",
        r"%": r"\\cdot\\frac{1}{100}",
        r"(?<=[a-zA-Z])''": "_{92}",  # the parser drops primes
        r"(?<=[a-zA-Z])'": "_{91}",
    }.items()
]
_STEPS = (sympy.Abs, sympy.floor, sympy.ceiling, sympy.Max, sympy.Min, sympy.Mod)
_WARM_UP = (r"\frac{\sqrt{8}}{2}+3x^2-(x+1)^2", r"\sin\frac{\pi}{7}+\ln 2", r"2\times10^{-3}", "n(6+5i)!")


class _Parser(_Latex2Sympy):
    def parse_number(self, text: str) -> Any:
        """A decimal is exact."""
        return sympy.Rational(*Fraction(text.replace(",", "")).as_integer_ratio())

    def convert_postfix_list(self, factors: list[Any], i: int = 0) -> Any:
        r"""What stands side by side is multiplied. The library adds numbers up, and makes 8 of 2\binom{4}{2}."""
        values = [self.convert_postfix(factor) for factor in factors[i:]]
        if len(values) == 1:
            return values[0]
        if all(isinstance(value, sympy.Expr) and not value.is_Matrix for value in values):
            return functools.reduce(self.mul_flat, values)
        return super().convert_postfix_list(factors, i)


class Verifier:
    """Compares a result with a label, formulas included. The helper process builds one, and forks for each call."""

    def __init__(self) -> None:
        sympy_parser.parse_expr = _number_only
        sympy_parser.eval_expr = _never
        # Each call starts from a copy of this process, so what is slow the first time is done now.
        for example in _WARM_UP:
            self.equal(example, r"2\sqrt{3}", 0)
        self.equal(r"1 < x \le 2", "(1, 2]", 0)
        sympy.simplify(_parsed(r"\sin^2 x + \frac{1}{x+1}"))

    def equal(self, result: str, label: str, hints: int) -> bool:
        return AnswerComparison(QuestionHints(hints), self).is_right(result, label)

    def same_formula(self, result: str, label: str) -> bool:
        if set(_SUBSCRIPTED_NUMBER.findall(result)) - set(_SUBSCRIPTED_NUMBER.findall(label)):
            return False
        result, label = (
            re.sub(r"\+ ?c$", "+C", text) if "+C" in f"{result}{label}".replace(" ", "") else text
            for text in (result, label)
        )
        try:
            return _same(_parsed(result), _parsed(label))
        except (MemoryError, RecursionError):
            raise
        except Exception:  # neither the parser nor SymPy raises anything more specific
            return False

    def same_set(self, result: str, label: str) -> bool | None:
        variables: set[Any] = set()
        try:
            given, wanted = _real_set(result, variables), _real_set(label, variables)
            return _same_set(given, wanted) if len(variables) <= 1 else None
        except (MemoryError, RecursionError):
            raise
        except Exception:
            return None


def _parsed(text: str) -> Any:
    """The whole text as one formula. `math_verify.parse` would pick a number out of it, the 4 of "3 or 4"."""
    text = without_separators(text)
    if _SIDE_BY_SIDE.search(text):
        raise ValueError("numbers stand side by side")
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    if not re.search(r"\\int|\\frac ?\{d", text):  # elsewhere, the "dc" of "ab+dc" is no differential
        text = re.sub(r"(\\[a-zA-Z]+)|d(?= ?[a-zA-Z\\])", lambda token: token[1] or "d{1}", text)
    text = re.sub(r"\\(?:begin|end|operatorname|mathbb) ?\{\w*\}|\\[a-zA-Z]+|[a-zA-Z](?: ?\()?", _as_variable, text)
    parser = _Parser(config=ConversionConfig(lowercase_symbols=False))
    formula = parser.parse(normalize_latex(text, _NORMALIZATION))
    formula = formula.replace(_is_odd_root, lambda root: (-1) ** root.exp.p * (-root.base) ** root.exp)
    return formula.xreplace({sympy.Symbol("i"): sympy.I})


def _as_variable(token: re.Match[str]) -> str:
    """The parser takes the n of n(n+1) for a function, and a capital I for the imaginary unit."""
    letter, bracket = token[0][0], token[0][1:]
    if letter == "\\" or letter in "fghFG":
        return token[0]
    return ("\\Upsilon " if letter == "I" else letter) + ("{1}(" if bracket else "")


def _is_odd_root(formula: Any) -> bool:
    """SymPy's cube root of -8 is complex."""
    is_root = isinstance(formula, sympy.Pow) and formula.exp.is_Rational and formula.exp.q % 2 and formula.exp.q > 1
    return bool(is_root and formula.base.is_negative)


def _same(given: Any, wanted: Any) -> bool:
    if isinstance(given, sympy.And) and isinstance(wanted, sympy.And):
        pairs = ((given.args, wanted.args), (wanted.args, given.args))
        return all(any(_same(one, other) for other in others) for ones, others in pairs for one in ones)
    if isinstance(given, sympy.Rel) and isinstance(wanted, sympy.Rel):
        return _same_relation(given, wanted)
    given, wanted = given.doit(), wanted.doit()
    if isinstance(given, sympy.MatrixBase) and isinstance(wanted, sympy.MatrixBase):
        return given.shape == wanted.shape and all(map(_same_value, given, wanted))
    if all(isinstance(side, sympy.Expr) and not side.is_Matrix for side in (given, wanted)):
        return _same_value(given, wanted)
    return isinstance(given, sympy.Set) and given == wanted


def _same_relation(given: Any, wanted: Any) -> bool:
    """One must be the other times a number, which for an inequality is positive."""
    given, wanted = (side.reversed if side.rel_op.startswith(">") else side for side in (given, wanted))
    ours, theirs = ((side.lhs - side.rhs).doit() for side in (given, wanted))
    is_equation = wanted.rel_op in ("==", "!=")
    if is_equation:
        ours, theirs = (sympy.numer(sympy.together(side)) for side in (ours, theirs))
    factor = sympy.simplify(ours / theirs)
    is_multiple = factor.is_number and factor.is_finite and (not factor.is_zero if is_equation else factor.is_positive)
    return bool(given.rel_op == wanted.rel_op and theirs.free_symbols and is_multiple)


def _same_value(given: Any, wanted: Any) -> bool:
    if given.has(sympy.nan, sympy.zoo):
        return False
    if given == wanted or given.is_infinite or wanted.is_infinite:
        return bool(given == wanted)
    if given.is_Rational and wanted.is_Rational:
        return same_value(_fraction(given), _fraction(wanted))
    difference = given - wanted
    verdicts = [_vanishes(difference, wanted, point) for point in _points(given.free_symbols | wanted.free_symbols)]
    if False in verdicts:
        pairs = ((given, wanted), (wanted, given))
        return any(
            a.is_Rational and b.is_number and b.is_real and is_rounding(_fraction(a), _fraction(b)) for a, b in pairs
        )
    # A smooth formula that vanishes at random points does so everywhere. One with steps may differ between them.
    if verdicts.count(True) >= min(2, len(verdicts)) and not (difference.free_symbols and difference.has(*_STEPS)):
        return True
    return bool(sympy.simplify(difference) == 0)


def _points(symbols: set[Any]) -> list[dict[Any, Any]]:
    """Values for the variables, half of them all positive, where roots and logarithms are real."""
    rng, ordered = random.Random(0), sorted(symbols, key=str)
    signs = [
        [1 if point % 2 == 0 else -1 if point == 1 else rng.choice((1, -1)) for _ in ordered] for point in range(POINTS)
    ]
    points = [
        {s: sympy.Rational(sign * rng.randint(100, 5000), 997) for s, sign in zip(ordered, row, strict=True)}
        for row in signs
    ]
    return points if symbols else [{}]


def _vanishes(difference: Any, wanted: Any, point: dict[Any, Any]) -> bool | None:
    """None where the point shows nothing, as outside the domain of a real label.

    Rounding error shrinks as the precision grows, and a true difference stays as it is, however small.
    """
    value, size = difference.xreplace(point), wanted.xreplace(point)
    rough, fine, size = abs(value.evalf(15, maxn=60)), abs(value.evalf(30, maxn=300)), size.evalf(15)
    if not all(number.is_Number and number.is_finite for number in (rough, fine, abs(size))):
        return None
    if fine == 0 or (fine < rough / 10**50 and (size == 0 or fine < abs(size) / 10**50)):
        return True
    roots_and_logs = difference.atoms(sympy.Pow, sympy.log) if point and not wanted.has(sympy.I) else ()
    return None if any(part.xreplace(point).evalf(5).is_real is False for part in roots_and_logs) else False


def _fraction(number: Any) -> Fraction:
    exact = number if number.is_Rational else sympy.Rational(number.evalf(60))
    return Fraction(int(exact.p), int(exact.q))


def _real_set(text: str, variables: set[Any]) -> Any:
    """The real numbers that `text` describes. The variables that it names are added to `variables`."""
    for separator, join in ((r",? ?\bor\b|\\cup", sympy.Union), (r",? ?\band\b|\\cap", sympy.Intersection)):
        if len(parts := split(text, separator)) > 1:
            return join(*(_real_set(part, variables) for part in parts))
    if (
        len(parts := split(without_separators(text), ",")) > 1
    ):  # "x < 1, x > 3" offers both, and "x > 1, x < 3" asks both
        sets = [_real_set(part, variables) for part in parts]
        return sympy.Union(*sets) if sympy.Intersection(*sets).is_empty else sympy.Intersection(*sets)
    if len(parts := split(text, r"\\in(?![a-zA-Z])|=")) == 2 and isinstance(name := _parsed(parts[0]), sympy.Symbol):
        variables.add(name)
        return (
            _real_set(parts[1], variables)
            if "=" not in text or enclosed(parts[1])
            else _real_set(f"{{{parts[1]}}}", variables)
        )
    if len(parts := split(text, r"\\setminus")) == 2:
        return _real_set(parts[0], variables) - _real_set(parts[1], variables)
    if group := enclosed(text):
        return _bracketed_set(*group, variables)
    if text.replace(" ", "") == r"\mathbb{R}":
        return sympy.S.Reals
    if has_words(text) or not re.search(INEQUALITY, text):
        raise ValueError("this is no set")
    relation = _parsed(text)
    [variable] = relation.free_symbols
    variables.add(variable)
    links = relation.args if isinstance(relation, sympy.And) else [relation]
    return sympy.Intersection(*(sympy.solveset(link.doit(), variable, sympy.S.Reals) for link in links))


def _bracketed_set(brackets: str, inside: str, variables: set[Any]) -> Any:
    if brackets == "{}" and len(parts := split(inside, r"\||:|\\mid")) == 2:
        return _real_set(parts[1], variables)
    items = [_parsed(item).doit() for item in split(inside, ",")]
    if brackets == "{}":
        return sympy.FiniteSet(*items)
    start, end = items
    if not start < end:
        raise ValueError("this is a point, not an interval")
    return sympy.Interval(start, end, brackets[0] == "(", brackets[1] == ")")


def _same_set(given: Any, wanted: Any) -> bool:
    if given == wanted:
        return True
    if type(given) is not type(wanted) or len(given.args) != len(wanted.args):
        return False
    if isinstance(wanted, sympy.Interval):
        return given.args[2:] == wanted.args[2:] and all(map(_same_value, given.args[:2], wanted.args[:2]))
    same = _same_value if isinstance(wanted, sympy.FiniteSet) else _same_set
    is_plain = isinstance(wanted, sympy.FiniteSet | sympy.Union)
    return is_plain and all(any(same(ours, theirs) for ours in given.args) for theirs in wanted.args)


def _number_only(text: str, *_: object, **__: object) -> Any:
    """Stands in for `parse_expr`, through which SymPy would `eval` any text that it is handed."""
    return sympy.Rational(text) if re.fullmatch(r"[-+0-9/]+", text) else sympy.Float(text)


def _never(*_: object) -> None:
    raise ValueError("text is never run as code")
