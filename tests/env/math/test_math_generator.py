"""Generated problems, against answers that are worked out from their text alone."""

import re
from fractions import Fraction

import pytest

from ragen.env import make


def search(holds):
    return next(n for n in range(1000) if holds(n))


WORKINGS = {
    "teacher": lambda pens, a, books, b, paid: paid - sum([a] * pens + [b] * books),
    "farmer": lambda apples, bad, each: search(lambda boxes: boxes * each == apples - bad),
    "train": lambda first, slow, second, fast: sum([slow] * first + [fast] * second),
    "desk": lambda price, percent, delivery: price - price * Fraction(percent, 100) + delivery,
    "student": lambda start, weekly, cost: search(lambda weeks: start + weeks * weekly >= cost),
    "girl": lambda extra, times, total: search(lambda his: his + (times * his + extra) == total),
    "bag": lambda red, blue, green: 1 - Fraction(blue, red + blue + green),
    "x": lambda a, b, c, d: Fraction(b - d, c - a),
}


@pytest.mark.parametrize(("tag", "kinds"), [("GSM8K", 6), ("MetamathQA", 8)])
def test_generated_answers_follow_from_the_questions(tag, kinds):
    env, seen = make(tag), set()
    for seed in range(500):
        question = env.reset(seed)
        seen.add(kind := question.split()[1])
        expected = WORKINGS[kind](*map(int, re.findall(r"\d+", question)))
        assert Fraction(*env.solve()) == expected
        assert tag != "GSM8K" or (expected > 0 and expected % 1 == 0)
        assert env.step(str(expected))[1:3] == (1, True)
    assert len(seen) == kinds
