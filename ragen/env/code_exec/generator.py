"""Makes a problem from a seed."""

import functools
from random import Random

from ragen.env.code_exec.families import FAMILIES
from ragen.env.code_exec.problem import Case, Problem
from ragen.seeds import derive_seed

HIDDEN_TESTS = 5


@functools.lru_cache(1024)
def generate_problem(seed: int) -> Problem:
    """The example and the tests all have different outputs, so a constant passes one at most."""
    rng = Random(derive_seed("code_exec", seed))
    draft = rng.choice(FAMILIES)(rng)
    # With one example for each statement, no statement is in both training and validation.
    rng = Random(derive_seed("cases", draft.statement))
    by_output: dict[str, Case] = {}
    while len(by_output) <= HIDDEN_TESTS:
        case = draft.draw_case(rng)
        by_output.setdefault(case.expected, case)
    example, *hidden = sorted(by_output.values(), key=lambda case: len(case.stdin))
    question = f"{draft.statement}\n\nExample input:\n{example.stdin}\nExample output:\n{example.expected.strip()}"
    return Problem(question, tuple(hidden), (draft.solution,))
