"""A math problem, and the templates of the word problems that are generated where there is no dataset."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from ragen.seeds import derive_seed


@dataclass(frozen=True, slots=True)
class MathProblem:
    question: str
    label: str
    """The right result: a number in its plainest form, or LaTeX."""
    original: str = ""
    """The question that this one rephrases, if any."""
    unit: str = ""
    """What followed a label that is a number. An answer may leave it out, but not contradict it."""

    def full_label(self) -> str:
        return f"{self.label} {self.unit}".rstrip()

    def key(self) -> str:
        return " ".join(self.question.split())

    def family(self) -> str:
        """The same for all rephrasings of a question, so that they are held out together."""
        return " ".join((self.original or self.question).split())


Template = Callable[[random.Random], tuple[str, int | Fraction]]


def generate_problem(templates: Sequence[Template], seed: int) -> MathProblem:
    rng = random.Random(derive_seed("math", seed))
    question, result = rng.choice(templates)(rng)
    return MathProblem(question, str(result))


def _change(rng: random.Random) -> tuple[str, int]:
    pens, pen_price, books, book_price = (rng.randint(2, 12) for _ in range(4))
    cost = pens * pen_price + books * book_price
    paid = (cost // 50 + 1) * 50
    return (
        f"A teacher buys {pens} pens at ${pen_price} each and {books} books at ${book_price} each, "
        f"and pays with ${paid}. How many dollars does she get back?",
        paid - cost,
    )


def _boxes(rng: random.Random) -> tuple[str, int]:
    boxes, each, spoiled = rng.randint(3, 30), rng.randint(4, 24), rng.randint(2, 30)
    return (
        f"A farmer picks {boxes * each + spoiled} apples and throws away {spoiled} bad ones. "
        f"He packs the rest in boxes of {each}. How many boxes does he fill?",
        boxes,
    )


def _journey(rng: random.Random) -> tuple[str, int]:
    slow, fast, first, second = rng.randint(30, 70), rng.randint(75, 120), rng.randint(2, 6), rng.randint(2, 6)
    return (
        f"A train runs for {first} hours at {slow} km per hour, then for {second} hours at {fast} km per hour. "
        "How many km does it cover?",
        first * slow + second * fast,
    )


def _discount(rng: random.Random) -> tuple[str, int]:
    price, percent, delivery = 20 * rng.randint(2, 40), 5 * rng.randint(1, 12), rng.randint(3, 25)
    return (
        f"A desk costs ${price}. In a sale its price falls by {percent}%, and delivery adds ${delivery}. "
        "How many dollars does the delivered desk cost?",
        price * (100 - percent) // 100 + delivery,
    )


def _savings(rng: random.Random) -> tuple[str, int]:
    start, weekly, weeks = rng.randint(5, 90), rng.randint(3, 25), rng.randint(3, 20)
    return (
        f"A student has ${start} and saves ${weekly} more each week. "
        f"After how many weeks can he buy a bicycle that costs ${start + weekly * weeks}?",
        weeks,
    )


def _stamps(rng: random.Random) -> tuple[str, int]:
    fewer, times, extra = rng.randint(4, 60), rng.randint(2, 6), rng.randint(2, 20)
    return (
        f"A girl has {extra} more than {times} times as many stamps as her brother. "
        f"Together they have {fewer * (times + 1) + extra}. How many stamps does the brother have?",
        fewer,
    )


def _marbles(rng: random.Random) -> tuple[str, Fraction]:
    red, blue, green = (rng.randint(2, 20) for _ in range(3))
    return (
        f"A bag holds {red} red, {blue} blue and {green} green marbles. "
        "What is the probability that a marble drawn at random is not blue?",
        Fraction(red + green, red + blue + green),
    )


def _equation(rng: random.Random) -> tuple[str, Fraction]:
    left, right, added, total = rng.randint(7, 15), rng.randint(2, 6), rng.randint(1, 30), rng.randint(1, 60)
    return f"Find x if {left}x + {added} = {right}x + {total}.", Fraction(total - added, left - right)


WHOLE_TEMPLATES: tuple[Template, ...] = (_change, _boxes, _journey, _discount, _savings, _stamps)
FRACTION_TEMPLATES: tuple[Template, ...] = (_marbles, _equation)
