import contextlib
import operator
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ragen.env.arithmetic import ExpressionError, evaluate_basic

OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
quick = settings(derandomize=True, database=None, deadline=None, max_examples=60)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("2 + 3 * 4", 14),
        ("(2+3)*4", 20),
        ("10 - 4 - 3", 3),
        ("24 / 4 / 2", 3),
        ("-3 + +5 * -2", -13),
        ("8 / (3 - 8 / 3)", 24),
        ("1/10 + 2/10", Fraction(3, 10)),
        (" 007\n", 7),
    ],
)
def test_arithmetic_is_exact_with_the_usual_precedence(text, value):
    assert evaluate_basic(text) == value


@pytest.mark.parametrize(
    "text",
    ["", "1 +", "(1", "1)", "()", "1 2", "2(3)", "2**3", "7//2", "1.5", "1e3", "1_0", "0x1", "2²", "1=1", "abs(1)"],
)
def test_anything_else_is_refused(text):
    with pytest.raises(ExpressionError):
        evaluate_basic(text)


def test_length_and_depth_are_bounded():
    assert evaluate_basic("(" * 30 + "1" + ")" * 30) == 1
    for text in "(" * 31 + "1" + ")" * 31, "-" * 400 + "1", "1+" * 250 + "1":
        with pytest.raises(ExpressionError, match=r"longer|nested"):
            evaluate_basic(text)


def combine(left, symbol, right):
    symbol = "*" if symbol == "/" and right[1] == 0 else symbol
    return f"({left[0]} {symbol} {right[0]})", OPERATORS[symbol](left[1], right[1])


@quick
@given(
    st.recursive(
        st.integers(0, 99).map(lambda number: (str(number), Fraction(number))),
        lambda trees: st.builds(combine, trees, st.sampled_from("+-*/"), trees),
        max_leaves=8,
    )
)
def test_a_written_tree_has_the_trees_value(tree):
    assert evaluate_basic(tree[0]) == tree[1]


@quick
@given(st.text("012+-*/() .x", max_size=12))
def test_no_text_raises_an_unexpected_error(text):
    with contextlib.suppress(ExpressionError, ZeroDivisionError):
        assert isinstance(evaluate_basic(text), Fraction)
