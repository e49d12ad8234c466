"""Which answers score against which labels."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ragen.env.math import checker
from ragen.env.math.checker import stated_results
from ragen.env.math.values import Number, read_number


def scores(answer, label):
    results = stated_results(answer)
    return bool(results) and all(checker.is_right(result, label) for result in results)


@pytest.fixture
def no_helper(monkeypatch):
    monkeypatch.setattr(checker, "_helper", None)


@pytest.mark.parametrize(
    "answer",
    [
        *["1200", "1,200", "1 200", "1200.00", "$1,200.", r"\$1{,}200", "1.2e3", "2400/2", "+1200", "x = 1,200"],
        *["1200 clips in May", r"1200 \text{ cm}^2", r"1200^\circ", "She sold 1200 clips.", "**1200**"],
        *[r"\[ \boxed{1200} \]", "40 * 30\n#### 1200", "**Answer:** 1200", "The answer is 1200. I hope that helps!"],
        *["#### 1200\nThe answer is: 1200", "The answer is found from 40 * 30.\n" + r"So \boxed{1200}."],
    ],
)
def test_a_plain_number_scores_in_any_dress_with_no_helper(answer, no_helper):
    assert scores(answer, "1200")
    assert not scores(answer, "1201")


@pytest.mark.parametrize(
    ("answer", "label"),
    [
        *[("0.5", "1/2"), ("1/2", "0.5"), (r"\frac12", "0.5"), ("1 1/2", "1.5"), ("0.333333", "1/3")],
        *[("25%", "25"), ("25%", "0.25"), ("0.25", "25%"), ("48 + 24 = 72", "72"), ("0.1+0.2", "0.3"), ("2(3)", "6")],
        *[("sqrt(8)", r"2\sqrt{2}"), ("1.414214", r"\sqrt{2}"), ("(x+1)^2", "x^2+2x+1"), ("y = 2x + 3", "y=3+2x")],
        *[("3, 1", "1,3"), ("1 or 3", "1,3"), (r"\left( 3, \frac{\pi}{2} \right)", r"(3,\pi/2)")],
        *[("evelyn", r"\text{Evelyn}"), (r"2\times10^{-7}", "0.0000002"), (r"\log_2 8", "3")],
        (r"\begin{pmatrix} 0.5 \\ 2 \end{pmatrix}", r"\begin{pmatrix}\frac{1}{2}\\2\end{pmatrix}"),
    ],
)
def test_equal_values_score_however_they_are_written(answer, label):
    assert scores(answer, label)


@pytest.mark.parametrize(
    "answer",
    [
        *["3 or 4", "3, 4", "3 4", "3\n4", "3 = 4", "x=3, x=4", "3 to 4", "[3,4]", "1, 2, 3, 4, ... 100"],
        *[r"\boxed{3} \boxed{4}", r"\boxed{3, 4}", r"\boxed{3} or 4", r"3 or \boxed{4}", r"3 \text{ or 4}"],
        *["#### 3\n#### 4", "#### 3\nor maybe 4", "The answer is 3. The answer is 4.", "\\boxed{3}\n#### 4"],
    ],
)
def test_hedging_scores_for_none_of_its_candidates(answer):
    assert not scores(answer, "3")
    assert not scores(answer, "4")


@pytest.mark.parametrize(
    ("answer", "label"),
    [
        *[(near, "4") for near in ("4.0000001", "3.9999999", "4.0+10^{-30}", "y=x=4.0000001", "-4", r"\pm 4", "4x")],
        *[(near, "4") for near in ("4 million", "4 or more", "It is not 4", "4 and a half", "4_5", "1 3", "1(3)")],
        *[("1000000.0000001", "10^6"), (r"2\times10^{-7}", "0.0000001"), ("0.33", "1/3"), ("0.25%", "25%")],
        *[("(2,1)", "(1,2)"), ("1, 2, 3", "1,3"), ("4 pm", "4 am"), ("0", "1/30000000")],
    ],
)
def test_near_misses_do_not_score(answer, label):
    assert not scores(answer, label)


@pytest.mark.parametrize("answer", ["9^{9^{9^9}}", "9^9^9^9", "10000000!", "(" * 240 + "5" + ")" * 240], ids=len)
def test_an_answer_that_would_never_finish_is_wrong(answer, monkeypatch):
    monkeypatch.setattr(checker, "CPU_SECONDS", 0.2)
    assert not scores(answer, "4")


@given(st.lists(st.sampled_from([*"0123456.,-/%${}e \n\0\ud800\u0667", r"\boxed{", "####", "answer is ", " or "])))
def test_scraps_of_notation_are_read_without_raising(scraps):
    for result in stated_results("".join(scraps)):
        number = read_number(result)
        assert number is None or any(digit in result for digit in "0123456")


@given(st.fractions(max_denominator=1000, min_value=-(10**9), max_value=10**9), st.booleans())
def test_a_number_reads_back_from_its_spelling(value, is_percent):
    assert read_number(str(Number(value, is_percent))) == (Fraction(value), is_percent)


def test_threads_get_their_own_verdicts():
    with ThreadPoolExecutor(8) as threads:
        verdicts = threads.map(lambda n: scores(rf"\sqrt{{{n * n}}}", str(n + n % 2)), range(2, 18))
    assert list(verdicts) == [True, False] * 8


def test_the_callers_alarm_survives_a_check():
    previous = signal.setitimer(signal.ITIMER_REAL, 1000)
    try:
        assert scores(r"\sqrt{441}", "21")
        assert signal.getitimer(signal.ITIMER_REAL)[0] > 0
    finally:
        signal.setitimer(signal.ITIMER_REAL, *previous)


WATCHED = r"""
import sys, sympy
from ragen.env.math.symbolic import Verifier
verifier, compiled = Verifier(), []
sys.addaudithook(lambda event, details: event == "compile" and details[1] == "<string>" and compiled.append(details[0]))
for form in ["N", "N.5+1", "Ne2", r"\text{print(N)}", "f(N)", r"N\%", "x_{N}", r"\variable{N}", r"\operatorname{N}(1)"]:
    verifier.equal(form.replace("N", "7654321"), "x+1", 6)
try:
    sympy.sympify("print(7654321)")
except ValueError:
    print("refused", [source for source in compiled if b"7654321" in source])
"""


@pytest.mark.large
def test_no_text_of_an_answer_is_compiled_as_python():
    assert subprocess.check_output([sys.executable, "-c", WATCHED], text=True) == "refused []\n"
