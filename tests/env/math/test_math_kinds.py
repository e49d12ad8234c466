"""Each kind of label, with answers that a careful marker would accept and ones that they would not."""

# ruff: noqa: RUF001 - typeset signs

from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ragen.env.math import checker
from ragen.env.math.checker import grade

MAGNITUDES = {
    r"1.6\times10^{-19}": (
        ["1.6e-19", r"16 \cdot 10^{-20}", "1.6 x 10^-19", "1.6 × 10⁻¹⁹", r"1.60\times 10^{-19}\text{ J}"],
        [r"9.1\times10^{-31}", r"1.7\times10^{-19}", "0", "1.6e-18", r"-1.6\times10^{-19}"],
    ),
    "2^{-60}": ([r"\frac{1}{2^{60}}", "4^{-30}", "8.67362e-19"], ["2^{-61}", "0", "8.67363e-19", "0.000000"]),
    "1-2^{-60}": ([r"\frac{2^{60}-1}{2^{60}}"], ["1-2^{-61}", "1", "1.000000"]),
    "2^{2005}": ([r"2\cdot 2^{2004}"], ["2^{2005}+1", r"2^{2005}+\sqrt{2}"]),
    "6.02e23": ([r"6.02\times 10^{23}", "602000000000000000000000"], ["602000000000000000000001"]),
    "1e-300": ([r"10^{-300}"], ["1e-301", "0", "e-300"]),
    "1/700000": (["0.0000014286", "1.428571e-6"], ["0.000001", "0.0000014", "1/700001"]),
    r"\frac{\pi}{10^{20}}": (["3.141593e-20"], [r"\frac{e}{10^{20}}", "0", "3e-20"]),
    "e^{-100}": ([r"\frac{1}{e^{100}}"], ["e^{-101}", "0"]),
    r"\frac{x}{10^{30}}": (["10^{-30}x"], [r"\frac{y}{10^{30}}", r"\frac{2x}{10^{30}}", "0"]),
    "0": ([r"\sin\pi", "0.0", "zero", r"\sin^2 1+\cos^2 1-1"], ["10^{-400}", "e^{-1000}", r"\frac{0}{0}"]),
    "7": ([r"\sqrt{49}"], [r"10^{900}(\sin^2 1+\cos^2 1-1)", r"\sin^2 1+\cos^2 1-1", r"7+\pi 10^{-500}"]),
    r"\sqrt{2}": (["1.4142135623730951", r"\sqrt2 \approx 1.41", r"x \approx 1.414214"], ["1.414", "1.4142139"]),
    "0.333333333": (["1/3", r"0.\overline{3}"], ["0.33", "0.333333334"]),
    "1/30": (["0.033333", r"0.0\overline{3}"], ["0.0333", r"0.\overline{03}"]),
    "3 million": (["3,000,000", r"3\times10^6", "three million"], ["3", "3 billion"]),
}
TIMES_AND_RATIOS = {
    "4:30": (["04:30", "4:30 pm", r"4\!:\!30", "It is 4:30."], ["2:15", "8:60", "2/15", "4/30", "4.30", "16:30", "4"]),
    r"\text{4:30 p.m.}": (["4:30 PM", "16:30", "4:30pm"], ["4:30 am", "2:15 pm", "04:30:01"]),
    "12:00 pm": (["noon", "12 pm"], ["midnight", "0:00"]),
    "1:02:30": (["01:02:30"], ["1:30:02", "2:04:60"]),
    "2/15": (["2:15"], ["4:30"]),
    "4": (["4:00 pm", "four", "4th", r"4^{\text{th}}"], ["4:30", "4 tenths", "All reals except 4", "a multiple of 4"]),
    "3:4": (["6:8", "3 : 4", "3 to 4", r"\frac34"], ["4:3", "0:0"]),
    "1:2:3": (["2:4:6"], ["1:3:2", "1/6", "1:6"]),
    "March 5": (["5 March", "Mar. 5th", "the 5th of March"], ["May 5", "March 6", "5"]),
    "2026-01-02": (["January 2, 2026"], ["2026-02-01", "2023", "January 2, 2025"]),
    "3-5": (["3 to 5", "3–5"], ["4-6", "-2"]),
}
WORDS = {
    r"\text{east}": (["East", r"\textbf{east}", "It is east.", "The answer is east. Good luck!"], ["seat", "west"]),
    "east": ([r"\text{East}"], ["seat", "teas", "east or west", "not east", "s e a t"]),
    "no": (["No.", r"\text{no}"], ["on", "yes", "The answer is yes. The answer is no."]),
    r"\text{HT}": (["HT"], ["TH"]),
    "ACB": (["acb"], ["ABC"]),
    "IV": ([r"\text{IV}"], ["VI"]),
    "mgh": (["hmg", r"m \cdot g \cdot h"], ["mg", "Mgh"]),
    "abc": (["cba", "bac"], ["ab"]),
    "no real solutions": (["No real solution."], ["two real solutions", "real solutions"]),
    "no solution": ([r"\emptyset", r"\text{No solutions}"], ["0"]),
    "all real numbers": ([r"\mathbb{R}", r"(-\infty, \infty)"], [r"(0,\infty)"]),
    "Alice and Bob": (["Bob, Alice"], ["Alice", "Alice and Rob"]),
    r"local maximum at $x=\frac{1}{2}$": (
        ["a local maximum at x = 0.5"],
        ["local minimum at x = 0.5", "local maximum at x=2"],
    ),
    r"increasing on $(0,2)$, decreasing on $(2,3)$": (
        ["decreasing on (2, 3) and increasing on (0, 2)"],
        ["decreasing on (0,2), increasing on (2,3)"],
    ),
    r"\text{(B)}": (
        ["B", "(b)", "B.", r"\textbf{(B)}\ 12", "Option B", "The answer is B."],
        ["C", "B or C", "(A) (B)", "B, C", r"\boxed{B} or C", r"A or \boxed{B}", "The answer is A. The answer is B."],
    ),
    "E": (["(E)"], ["2.718282", "D"]),
    "(C) 12": (["C", "12"], ["(D) 12", "13"]),
}
UNITS = {
    "5 m": (["5", "5 meters", "500 cm", "5m", r"5\,\mathrm{m}"], ["5 km", "5 cm", "5 kg", r"5\text{ m}^2", "500"]),
    r"12\text{ cm}^2": (["12 square centimeters", "12 cm²", "12 cm squared", "12 sq cm"], ["12 cm", "12 cm^3"]),
    "36 km/h": (["10 m/s", "36 kilometers per hour"], ["36 m/s", "36 mph"]),
    r"\$5": (["5 dollars", "500 cents", "$5$"], ["5 cents", "€5"]),
    r"30^\circ": (["30 degrees", "30"], ["30 radians"]),
    "20°C": (["20 degrees"], ["20°F"]),
    "10% increase": (["10%"], ["10% decrease"]),
    "3 miles east": (["3 mi"], ["3 miles west"]),
    "2 real roots": (["two real roots", "2"], ["2 complex roots"]),
    r"2\sqrt{3}\text{ cm}": ([r"\sqrt{12}", r"20\sqrt3 \text{ mm}"], [r"2\sqrt{3}\text{ m}"]),
    "2m+n": (["n + 2 m"], ["n + 2"]),
    "2 m n": (["2nm"], ["2"]),
    "25": (["twenty-five", "25 clips in April and May"], ["twenty", "25 and up", "25 apples and 3 pears"]),
    r"11,\! 111,\! 100": (["11111100"], ["11"]),
    "0.25": (["25%", "25 percent", "¼"], ["0.25%", "25"]),
    r"33\frac{1}{3}\%": (["1/3", r"\frac{100}{3}\%"], ["33%", "1/3%"]),
}
COLLECTIONS = {
    "(1,2]": (["1 < x <= 2", r"x \in \left(1, 2\right]"], ["[1,2]", "(1,2)", "1, 2", "1 < x < 2"]),
    "(1,2)": (["x=1, y=2", "y=2, x=1", "(x,y)=(1,2)", "1, 2"], ["2, 1", r"\{1,2\}", "[1,2]", "y=1, x=2"]),
    "(3,2]": ([], ["(5,1]"]),
    "[0,360)": (["[0, 360)"], ["[0,360]"]),
    "1, 3": ([r"\{3,1\}", r"\boxed{1} and \boxed{3}", r"x = 2 \pm 1", r"x\in\{1,3\}"], ["(1,3)", "[1,3]", "1", "1, 1"]),
    "x=1, y=2": (["y=2, x=1", "(1,2)", "1, 2"], ["2, 1", "x=2, y=1"]),
    "1,000, 2,000": (["2000, 1000"], ["1, 0, 2, 0"]),
    "$(1,8,19), (2,7,13)$": (["(2,7,13) and (1,8,19)"], ["(8,1,19), (2,7,13)", "(1,8,19)"]),
    r"$\frac{32}{9}$,$\frac{1}{2}$": (["0.5, 32/9"], ["0.5"]),
    r"\frac{1\pm\sqrt5}{2}": ([r"\frac{1-\sqrt5}{2}, \frac12+\frac{\sqrt5}{2}"], [r"\frac{1+\sqrt5}{2}"]),
    r"(-\infty,1)\cup(3,\infty)": (["x<1 or x>3", r"(3,\infty)\cup(-\infty,1)"], ["x>1 and x<3", r"x\le1 or x>3"]),
    r"x \geq 3": ([r"[3,\infty)", r"3 \le x", "2x >= 6"], ["x > 3", r"y \ge 3", "3"]),
    r"(0,10^{-20})": (["0<x<10^{-20}"], [r"(0,10^{-21})", "0<x<10^{-21}"]),
    r"\begin{pmatrix}1\\2\\3\end{pmatrix}": (["(1,2,3)", r"\begin{bmatrix} 1 \\ 2 \\ 3 \end{bmatrix}"], ["(3,2,1)"]),
    r"\begin{pmatrix}1&2\\3&4\end{pmatrix}": (
        [r"\frac12\begin{pmatrix}2&4\\6&8\end{pmatrix}"],
        [r"\begin{pmatrix}1&3\\2&4\end{pmatrix}"],
    ),
}
FORMULAS = {
    "12": ([r"2\binom{4}{2}", r"24\left(\frac12\right)", "(C) 12", r"2 \cdot 3!"], ["6+5"]),
    "8": ([r"7\frac{2}{2}", r"-4\sqrt[3]{-8}"], [r"2\binom{4}{2}", r"7\left(\frac22\right)", "x != 8"]),
    "n(n+1)^2": (["n^3+2n^2+n"], ["n^2(n+1)^2"]),
    r"\pi(r+1)": ([r"\pi r+\pi"], [r"\pi r+1"]),
    "x": (["2x-x"], [r"\sqrt{x^2}", "|x|", "X", "x+10^{-100}x^2"]),
    "ad-bc": (["da-cb"], ["ab-cd"]),
    "R-r": (["-r+R"], ["r-R", "0"]),
    "I^2R": (["RI^2"], ["-R"]),
    "-1": (["i^2", r"\cos 180^\circ"], ["i"]),
    r"2\ln x": ([r"\ln(x^2)"], [r"\ln(2x)", r"2\ln(-x)"]),
    r"\sqrt{x-10}": ([r"\frac{\sqrt{4x-40}}{2}"], [r"\sqrt{x-11}"]),
    r"\lfloor x/100\rfloor": ([], ["0"]),
    r"\frac{x^2}{2}+C": (["0.5x^2 + c"], [r"x^2+C"]),
    "y=2x+3": (["2x-y+3=0", "2x+3", "f(x)=3+2x"], ["x=2y+3", "y=2x", "y<2x+3"]),
    "x=3": (["3", "3=x"], ["y=3", "x=4"]),
    "x+2y=5": (["2x+4y=10"], ["5", "x+2y=6", "0=0"]),
    r"\frac12": ([r"\cos\frac{\pi}{7}-\cos\frac{2\pi}{7}+\cos\frac{3\pi}{7}", "sin(pi/6)"], [r"\cos\frac{\pi}{7}"]),
    "y'+y": (["y+y'"], ["2y"]),
}
REPLIES = {
    "31": (
        [
            r"So it is \boxed{31}. It leaves 1 on division by 2, 3 or 5.",
            r"I will put my answer in \boxed{}. 30 + 1 = \boxed{31}",
            *[rf"Use \boxed{{{blank}}}: \boxed{{31}}" for blank in (" ", "...", r"\text{your answer}", r"\phantom{2}")],
            r"\boxed{31}, in \boxed{} as asked.",
            r"$\boxed 31$",
            "The answer is 31. It leaves 1 on division by 2, 3 or 5.",
            "The answer is 31, because 30 + 1 = 31.",
            "Answer:\n\\[\n31\n\\]",
            "#### 1. Find the multiple\nIt is 30.\n#### 2. Add one\n\\boxed{31}",
            r"If the answer is 7, it fails. If the answer is 11, too. So \boxed{31}.",
            r"The multiple is \boxed{30}. The final answer is $\boxed{31}$. I hope it is correct.",
            r"\boxed{31}. Alternatively, 2 and 3 give 6, and one can go on from there.",
            r"\boxed{31}. Perhaps the quickest way is to list them, or to guess.",
            r"It is $\frac{62}{2}$ or $\boxed{31}$.",
            r"So $2x = 62$, or $\boxed{31}$.",
            r"\boxed{31} days, or 744 hours.",
            r"\boxed{31}, or $\frac{62}{2}$.",
            r"\boxed{31}, or about 30.",
            "Let me think. " * 5000 + r"\boxed{31}",
        ],
        [
            *[rf"\boxed{{31}}{rest}" for rest in (" or 61", ", or maybe 61.", ". Or 61.", " (or 61)", " or more")],
            *[rf"$\boxed{{31}}$. {rest}" for rest in ("It could also be 61.", "Maybe 61?", "Actually, it is 61.")],
            r"\boxed{31} apples or 61 apples",
            r"\boxed{31} \text{ or } 61",
            r"\boxed{31} or 61, depending on the reading of the question",
            r"$x = \boxed{31}$ or $x = 61$",
            r"\boxed{31}. It is 31 or 61.",
            r"Either 61 or \boxed{31}",
            r"It is $61$, or $\boxed{31}$.",
            r"\boxed{61} or the final answer is \boxed{31}",
            r"The final answer is \boxed{61}. The final answer is \boxed{31}.",
            "The answer is 31. Or possibly 61.",
            "#### 31\n61",
            r"\boxed{}",
            r"\boxed{31",
        ],
    )
}
CASES = [
    pytest.param(label, answer, is_right, id=f"{label} <- {answer[-60:]}")
    for table in (MAGNITUDES, TIMES_AND_RATIOS, WORDS, UNITS, COLLECTIONS, FORMULAS, REPLIES)
    for label, answers in table.items()
    for is_right, some in zip((True, False), answers, strict=True)
    for answer in some
]


@pytest.mark.parametrize(("label", "answer", "is_right"), CASES)
def test_an_answer_is_marked_as_a_person_would(label, answer, is_right):
    assert bool(grade(answer, label)) == is_right
    if not any(marker in answer.lower() for marker in ("boxed", "answer", "####")):
        assert bool(grade(rf"So we get $\boxed{{{answer}}}$, as 2 or 3 tries confirm.", label)) == is_right


@pytest.mark.parametrize(
    ("question", "label", "answer", "is_right"),
    [
        ("What is the ratio of boys to girls?", "5:12", r"\frac{5}{12}", True),
        ("When does the train leave?", "5:12", r"\frac{5}{12}", False),
        ("What percent is lost?", "0.5", "0.5%", True),
        ("What is the chance?", "0.5", "0.5%", False),
        ("List the roots in increasing order.", "1, 2, 3", "3, 2, 1", False),
        ("List the roots in increasing\N{NO-BREAK SPACE}order.", "1, 2, 3", "3, 2, 1", False),
        ("List the roots from least\nto  greatest.", "1, 2, 3", "3, 2, 1", False),
        ("What per\N{NO-BREAK SPACE}cent is lost?", "0.5", "0.5%", True),
        ("List the roots in any order.", "1, 2, 3", "3, 2, 1", True),
        ("Compute $2^{10}$.", "1024", "2^{10}", False),
        ("Factor: $x^2 - 1$", "(x-1)(x+1)", "x^2-1", False),
        ("Factor: $x^2 - 1$", "(x-1)(x+1)", "(1+x)(x-1)", True),
        ("How many subsets has a set of 10?", "1024", "2^{10}", True),
    ],
)
def test_the_question_settles_what_the_label_leaves_open(question, label, answer, is_right):
    assert grade(answer, label, question) == is_right


@given(st.fractions(Fraction(1, 100), 100, max_denominator=100), st.integers(-40, 40))
def test_no_scale_makes_two_values_equal(value, power):
    def written(number):
        return rf"\frac{{{number.numerator}}}{{{number.denominator}}} \times 10^{{{power}}}"

    assert grade(written(value), str(value * Fraction(10) ** power))
    assert not grade(written(value * Fraction(1001, 1000)), written(value))


SCRAPS = [*"012.,:-/%$°{}()[]=<^ aBm\n", r"\boxed{", r"\pm", r"\text{", r"\approx", " or ", " pm", "east", "answer is "]


@pytest.mark.large
@given(st.lists(st.tuples(*[st.lists(st.sampled_from(SCRAPS), max_size=8).map("".join)] * 2), min_size=40, max_size=40))
def test_no_pair_of_texts_raises(pairs):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checker._helper, "call", lambda *_: False)
        patch.setattr(checker, "is_right", checker.is_right.__wrapped__)
        assert {grade(answer, label) for answer, label in pairs} <= {True, False, None}
