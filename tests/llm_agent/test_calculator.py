import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ragen.llm_agent.tools.calculator import calculator


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        (" (3 + 4) * 2 ** 5", "224"),
        ("2 + 3 ^ 2 * 2", "20"),
        ("0.1 + 0.2", "0.3"),
        ("1 / 3", "1/3, or about 0.333333333333"),
        ("-7 // 2 + 7 % 4", "-1"),
        ("2 ** 100", "1267650600228229401496703205376"),
        ("2 ** -2", "0.25"),
        ("sqrt(2)", "1.41421356237"),
        ("round(2.5) + round(-0.125, 2)", "2.87"),
        ("factorial(5) + comb(5, 2) + gcd(12, 18) + max(1, floor(pi))", "139"),
    ],
)
def test_results(expression, result):
    assert calculator(expression) == result


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("1 / 0", "division by zero"),
        ("9 ** 9 ** 9 ** 9", "too many digits"),
        ("0.5 ** 99999999999", "too many digits"),
        ("round(1, 10 ** 12)", "too many digits"),
        ("factorial(10 ** 9)", "up to 1000"),
        ("(-1) ** 0.5", "not a finite real"),
        ("1,000 + 1", "cannot work out"),
        ("__import__('os').getpid()", "cannot work out"),
        ("(1).real", "cannot work out"),
        ("'a' * 9", "cannot work out"),
        ("1 + " * 300 + "1", "longer than"),
    ],
)
def test_what_is_not_arithmetic_or_is_too_large_is_refused(expression, message):
    with pytest.raises((ValueError, ArithmeticError), match=message):
        calculator(expression)


@given(st.recursive(st.integers(0, 99).map(str), lambda e: st.tuples(e, st.sampled_from("+-*"), e).map(" ".join)))
def test_it_agrees_with_sympy(expression):
    import sympy

    assert calculator(expression) == str(sympy.sympify(expression))


@given(st.lists(st.sampled_from(["9", "99999", "**", "*", "(", ")", "-", "factorial(", "exp(", "1e308", ".", ","])))
def test_any_expression_ends_in_a_short_result_or_an_error(parts):
    with contextlib.suppress(ValueError, ArithmeticError, SyntaxError, TypeError):
        assert len(calculator("".join(parts))) < 7000
