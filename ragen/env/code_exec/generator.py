"""Generates small programming problems, for running with no dataset.

Each family draws its constants and states its rule twice: as a function that gives the expected outputs, and as a
reference program. The tests check that the two agree.
"""

import functools
import itertools
import math
import string
from collections.abc import Callable, Iterable
from random import Random
from typing import NamedTuple

from ragen.env.code_exec.problems import Case, CodeProblem
from ragen.seeds import derive_seed


class ProblemTemplate(NamedTuple):
    """A problem with its constants drawn, and a way to draw tests for it."""

    statement: str
    solution: str
    draw_case: Callable[[Random], Case]


def filtered_list(rng: Random) -> ProblemTemplate:
    bound, divisor = rng.randint(10, 89), rng.randint(2, 5)
    conditions: list[tuple[str, str, Callable[[int], bool]]] = [
        (f"greater than {bound}", f"x > {bound}", lambda x: x > bound),
        (f"at most {bound}", f"x <= {bound}", lambda x: x <= bound),
        (
            f"less than {bound} or divisible by {divisor}",
            f"x < {bound} or x % {divisor} == 0",
            lambda x: x < bound or x % divisor == 0,
        ),
    ]
    summaries: list[tuple[str, str, Callable[[list[int]], int]]] = [
        ("how many of them are", "len(kept)", len),
        ("the sum of those that are", "sum(kept)", sum),
        ("the sum of the squares of those that are", "sum(x * x for x in kept)", lambda kept: sum(x**2 for x in kept)),
    ]
    (condition, test, keep), (summary, expression, summarise) = rng.choice(conditions), rng.choice(summaries)

    def draw_case(rng: Random) -> Case:
        numbers = [bound - 1, bound, bound + 1, *(rng.randint(1, 99) for _ in range(rng.randint(0, 15)))]
        rng.shuffle(numbers)
        return _case([len(numbers), _spaced(numbers)], summarise(list(filter(keep, numbers))))

    return ProblemTemplate(
        f"The first line holds n, and the second n integers. Print {summary} {condition}.",
        f"input()\nkept = [x for x in map(int, input().split()) if {test}]\nprint({expression})",
        draw_case,
    )


def recurrence(rng: Random) -> ProblemTemplate:
    start, factor, addend, modulus = rng.randint(1, 9), rng.randint(2, 9), rng.randint(1, 9), rng.choice([1009, 10007])

    def draw_case(rng: Random) -> Case:
        n = rng.randint(0, 60)
        return _case([n], (start * factor**n + addend * (factor**n - 1) // (factor - 1)) % modulus)

    return ProblemTemplate(
        f"A sequence has a(0) = {start} and a(i + 1) = {factor} * a(i) + {addend}. "
        f"Read n. Print a(n) modulo {modulus}.",
        f"a = {start}\nfor _ in range(int(input())):\n    a = {factor} * a + {addend}\nprint(a % {modulus})",
        draw_case,
    )


def multiples(rng: Random) -> ProblemTemplate:
    first, second = sorted(rng.sample(range(2, 30), 2))

    def draw_case(rng: Random) -> Case:
        low = first * rng.randint(1, 20) + rng.randint(0, 1)
        high = second * (low // second + rng.randint(2, 20)) - rng.randint(0, 1)

        def total(step: int) -> int:
            return sum(range(low + -low % step, high + 1, step))

        return _case([f"{low} {high}"], total(first) + total(second) - total(math.lcm(first, second)))

    return ProblemTemplate(
        "One line holds two integers, a and b. Print the sum of the integers from a to b, both included, "
        f"that are divisible by {first} or by {second}.",
        "a, b = map(int, input().split())\n"
        f"print(sum(x for x in range(a, b + 1) if x % {first} == 0 or x % {second} == 0))",
        draw_case,
    )


def shifted_letters(rng: Random) -> ProblemTemplate:
    alphabet = string.ascii_lowercase
    shift, spared = rng.randint(1, 25), rng.choice(alphabet[:-1])  # z is in every word, to test the way round
    table = str.maketrans(alphabet, alphabet[shift:] + alphabet[:shift]) | {ord(spared): ord(spared)}

    def draw_case(rng: Random) -> Case:
        word = _word(rng, spared + "z")
        return _case([word], word.translate(table))

    return ProblemTemplate(
        f"Read a word of lower-case letters. Move each letter except '{spared}' forward in the alphabet by {shift}, "
        "going on from z to a. Print the new word.",
        f"print(''.join(c if c == '{spared}' else chr((ord(c) - 97 + {shift}) % 26 + 97) for c in input()))",
        draw_case,
    )


def changed_words(rng: Random) -> ProblemTemplate:
    letter, length = rng.choice(string.ascii_lowercase), rng.randint(3, 7)
    changes: list[tuple[str, str, Callable[[str], str]]] = [
        ("backwards", "word[::-1]", lambda word: "".join(reversed(word))),
        ("in capitals", "word.upper()", str.upper),
        ("with its letters sorted", "''.join(sorted(word))", lambda word: "".join(sorted(word))),
    ]
    manner, expression, change = rng.choice(changes)

    def draw_case(rng: Random) -> Case:
        others = string.ascii_lowercase.replace(letter, "")
        words = ["".join(rng.choices(others, k=size)) for size in (length, length + 1)]
        words += [letter + rng.choice(others), *(_word(rng) for _ in range(rng.randint(0, 3)))]
        rng.shuffle(words)
        changed = [change(word) if letter in word or len(word) > length else word for word in words]
        return _case([len(words), *words], "\n".join(changed))

    return ProblemTemplate(
        f"The first line holds n, and each of the next n lines a word. Print the words, one on each line. Write a word "
        f"{manner} if it contains '{letter}' or has more than {length} letters, and otherwise as it is.",
        "for _ in range(int(input())):\n    word = input()\n"
        f"    print({expression} if '{letter}' in word or len(word) > {length} else word)",
        draw_case,
    )


def running_balance(rng: Random) -> ProblemTemplate:
    start, cap = rng.randint(0, 19), rng.randint(20, 50)

    def draw_case(rng: Random) -> Case:
        amounts = [cap, -cap - 1, *(rng.randint(-20, 20) for _ in range(rng.randint(2, 6)))]
        rng.shuffle(amounts)
        levels = itertools.accumulate(amounts, lambda level, x: sorted([0, level + x, cap])[1], initial=start)
        return _case([_spaced(amounts)], _spaced(list(levels)[1:]))

    return ProblemTemplate(
        f"A counter starts at {start}. One line holds integers, which are added to it in turn. Whenever it falls below "
        f"0 it is set to 0, and whenever it rises above {cap} it is set to {cap}. Print its value after each addition, "
        "on one line, separated by spaces.",
        f"value, values = {start}, []\nfor x in map(int, input().split()):\n"
        f"    value = max(0, min({cap}, value + x))\n    values.append(value)\nprint(*values)",
        draw_case,
    )


FAMILIES = (filtered_list, recurrence, multiples, shifted_letters, changed_words, running_balance)


def _case(lines: Iterable[object], answer: object) -> Case:
    return Case("".join(f"{line}\n" for line in lines), f"{answer}\n")


def _spaced(numbers: Iterable[int]) -> str:
    return " ".join(map(str, numbers))


def _word(rng: Random, including: str = "") -> str:
    letters = [*including, *rng.choices(string.ascii_lowercase, k=rng.randint(2, 8))]
    return "".join(rng.sample(letters, len(letters)))


HIDDEN_TESTS = 5


@functools.lru_cache(1024)
def generate_problem(seed: int) -> CodeProblem:
    """The example and the tests all have different outputs, so a constant passes one at most."""
    rng = Random(derive_seed("code_exec", seed))
    template = rng.choice(FAMILIES)(rng)
    # With one example for each statement, no statement is in both training and validation.
    rng = Random(derive_seed("cases", template.statement))
    by_output: dict[str, Case] = {}
    while len(by_output) <= HIDDEN_TESTS:
        case = template.draw_case(rng)
        by_output.setdefault(case.expected, case)
    example, *hidden = sorted(by_output.values(), key=lambda case: len(case.stdin))
    question = f"{template.statement}\n\nExample input:\n{example.stdin}\nExample output:\n{example.expected.strip()}"
    return CodeProblem(question, tuple(hidden), (template.solution,))
