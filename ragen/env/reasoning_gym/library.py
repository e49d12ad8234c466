"""Generates and scores with reasoning-gym. `Generator` runs in a helper process, which fixes the hash seed.

Some of the library's scorers evaluate the answer as code, and some pay wrong answers in full. `is_admissible` and
`own_score` guard against both.
"""

import base64
import dataclasses
import json
import math
import pickle
import re
from fractions import Fraction
from typing import Any

from ragen.env.arithmetic import ExpressionError, evaluate_basic
from ragen.env.extras import import_extra
from ragen.errors import ConfigError, suggest
from ragen.seeds import seeded_globals

_ARITHMETIC = re.compile(r"(?!.*(?:\*\*|//))[-+*/() 0-9]+")
_FUNCTIONS = "sqrt|exp|log|ln|Abs|pi|a?(?:sin|cos|tan|cot|sec|csc)h?"
_FORMULA = re.compile(rf"(?:[-+*/(). 0-9]|(?:{_FUNCTIONS}|[A-Za-z])(?![A-Za-z]))+")
_GRID = re.compile(r"[-\[\],'\"_A-Z0-9\s]+", re.ASCII)

EVALUATING = {
    "binary_matrix": _GRID,
    "countdown": _ARITHMETIC,
    "intermediate_integration": _FORMULA,
    "n_queens": _GRID,
    "polynomial_multiplication": _FORMULA,
    "puzzle24": _ARITHMETIC,
    "simple_integration": _FORMULA,
    "spiral_matrix": _GRID,
    "string_insertion": _GRID,
}
"""The tasks whose scorer passes the answer to `eval` or SymPy's `parse_expr`, with the form that it must have.

The sandbox protects the user. The form protects the reward: `integrate(...)` would have SymPy do the work.
"""

_OR = re.compile(r"\bor\b")
_NOT = re.compile(r"\bnot\b")
_NAN = re.compile(r"\bnan", re.IGNORECASE)


def is_admissible(task: str, answer: str, reference: str | None) -> bool:
    """Several scorers read only the 3 of "3 or 4" and of "not 3", and one takes NaN to be near every number."""
    if task in EVALUATING and not EVALUATING[task].fullmatch(answer):
        return False
    return not any(word.search(answer) and not word.search(reference or "") for word in (_OR, _NOT, _NAN))


def own_score(task: str, answer: str, entry: dict[str, Any]) -> float | None:
    """The score where the task's own scorer pays wrong answers in full. None leaves it to that scorer."""
    if task == "game_of_life_halting":  # it compares bool("True") with bool("False")
        return float(answer.casefold() == entry["answer"].casefold())
    if task == "puzzle24":  # it takes any four numbers, and rounds down
        numbers = sorted(map(int, re.findall(r"[0-9]+", answer)))
        return float(numbers == sorted(entry["metadata"]["numbers"]) and _value(answer) == 24)
    if task == "number_sorting":  # it lets each number be off by 1
        given, wanted = json.loads(answer.replace("'", '"')), entry["metadata"]["sorted_numbers"]
        return float(isinstance(given, list) and list(map(float, given)) == list(map(float, wanted)))
    if task == "coin_flip":  # it pays any start of the right digits, such as "0", and takes 0 to be near 0.00003
        chance = Fraction(entry["answer"])
        return float(abs(Fraction(answer) - chance) <= min(Fraction(1, 10_000), chance / 200))
    if task == "decimal_arithmetic":  # it lets the answer be off by 0.001, however small that is
        places, exact = entry["metadata"]["difficulty"]["decimal_places"][1], Fraction(entry["answer"])
        return None if abs(Fraction(answer) - exact) <= min(Fraction(1, 2 * 10**places), abs(exact) / 1000) else 0.0
    if task == "number_format":  # it lets the answer be off by 0.01, and so be another of the candidates
        return float(float(answer.replace(",", "")) == float(entry["answer"]))
    if task == "gsm_symbolic":  # it reads the first number, without its sign
        stated = re.findall(r"-?[0-9]+(?:\.[0-9]+)?", answer.replace(",", ""))
        return float({*map(float, stated)} == {float(entry["answer"])})
    if task == "spell_backward":  # it ignores whatever follows the word
        return None if len(answer) <= len(entry["answer"]) else 0.0
    if task == "propositional_logic":  # it takes a premise for a conclusion
        premises = {*map(_bare, entry["metadata"]["premises"])} - {_bare(entry["metadata"]["example_answer"])}
        return 0.0 if _bare(answer) in premises else None
    return None


def _bare(formula: str) -> str:
    return "".join(formula.split()).strip("()")


def _value(expression: str) -> Fraction | None:
    try:
        return evaluate_basic(expression)
    except (ExpressionError, ZeroDivisionError):
        return None


_EXAMPLES = ("example_answer", "example_correct_answer", "possible_answer")
"""Where tasks with many right answers keep one."""


class Generator:
    def __init__(self, task: str, settings: dict[str, Any]) -> None:
        self._library = import_extra("reasoning_gym", "reasoning")
        self._task, self._settings = task, settings
        tasks = self._library.factory.DATASETS
        if task not in tasks:
            raise ConfigError(f"env_config.task is '{task}', which reasoning-gym does not have. {suggest(task, tasks)}")
        known = {field.name for field in dataclasses.fields(tasks[task][1])} - {"seed", "size"}
        for name in sorted(settings.keys() - known):
            advice = suggest(name, known) if known else "It has none."
            raise ConfigError(f"env_config.settings.{name} is not a setting of {task}. {advice}")
        try:
            self._scorer = self._dataset(seed=0)
        except Exception as error:  # it checks its settings with `assert`
            raise ConfigError(f"{task} refuses env_config.settings {settings}: {error}") from None

    def generate(self, seed: int) -> tuple[str, str | None, str]:
        """The question, an answer that wins, and the library's entry as text that only `score` opens."""
        with seeded_globals(seed):  # pool_matrix draws from NumPy's
            entry = self._dataset(seed)[0]
        reference = _reference(entry)
        if reference is not None and not is_admissible(self._task, reference, reference):
            reference = None  # an integral that SymPy has left unsolved
        return entry["question"], reference, base64.b64encode(pickle.dumps(entry)).decode()

    def score(self, answer: str, packed_entry: str) -> float | None:
        """From 0 to 1, or None where the answer cannot be scored."""
        entry = pickle.loads(base64.b64decode(packed_entry))
        if not is_admissible(self._task, answer, _reference(entry)):
            return None
        try:
            score = own_score(self._task, answer, entry)
            score = float(self._scorer.score_answer(answer, entry)) if score is None else score
        except Exception:  # several scorers raise on what they cannot parse
            return None
        return min(max(score, 0.0), 1.0) if math.isfinite(score) else None

    def _dataset(self, seed: int) -> Any:
        """One for each task: some generators make all of their `size` at once, and some remember earlier tasks."""
        return self._library.create_dataset(self._task, **self._settings, seed=seed, size=1)


def _reference(entry: dict[str, Any]) -> str | None:
    answers = [entry["answer"], *map(entry["metadata"].get, _EXAMPLES)]
    answer = next((answer for answer in answers if answer is not None), None)
    return None if answer is None else answer.strip() if isinstance(answer, str) else json.dumps(answer)
