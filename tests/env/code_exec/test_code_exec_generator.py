from random import Random

import pytest

from ragen.env.code_exec import CodeExecEnv, CodeExecEnvConfig
from ragen.env.code_exec.generator import FAMILIES, generate_problem
from ragen.env.sandbox import Limits, run_python

# Many programs in one sandbox, since a sandbox for each would take minutes.
CHECK_ALL = """
import ast, contextlib, io, sys
for program, cases in ast.literal_eval(input()):
    for stdin, expected in cases:
        sys.stdin = io.StringIO(stdin)
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(program, {})
        if printed.getvalue() != expected:
            print(repr(program))
            break
"""


def failing(programs_and_problems):
    work = [(program, list(map(tuple, problem.cases))) for program, problem in programs_and_problems]
    result = run_python(CHECK_ALL, repr(work), "unsafe_none", Limits(60))
    assert result.exit_code == 0, result.stderr
    return len(result.stdout.splitlines())


def test_the_programs_and_the_functions_agree():
    assert failing((problem.solutions[0], problem) for problem in map(generate_problem, range(1000))) == 0


@pytest.mark.parametrize(
    ("right", "wrong"), [("if x > ", "if x >= "), (") > ", ") >= "), (") % 26", ")"), ("max(0,", "max(-1,")]
)
def test_a_slip_at_a_boundary_fails(right, wrong):
    problems = [problem for problem in map(generate_problem, range(300)) if right in problem.solutions[0]]
    assert failing((problem.solutions[0].replace(right, wrong), problem) for problem in problems) == len(problems) > 5


def test_no_two_outputs_are_alike_and_none_is_the_examples():
    for problem in map(generate_problem, range(1000)):
        shown = problem.question.partition("Example output:\n")[2]
        assert len({shown, *(case.expected.strip() for case in problem.cases)}) == 6


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_has_hundreds_of_statements(family):
    assert len({family(Random(seed)).statement for seed in range(2000)}) > 300


def test_no_statement_is_on_both_sides_whatever_its_example():
    env = CodeExecEnv(CodeExecEnvConfig(sandbox="unsafe_none"))
    train, val = ({env.reset(seed, mode).split("\n")[0] for seed in range(-250, 250)} for mode in ("train", "val"))
    assert not train & val


@pytest.mark.large
@pytest.mark.parametrize("seed", [0, 1, -2, 2**70])
def test_in_bubblewrap_the_solution_wins_and_the_example_earns_nothing(seed):
    env = CodeExecEnv(CodeExecEnvConfig(partial_credit=True))
    shown = env.reset(seed).partition("Example output:\n")[2]
    assert env.step(f"print({shown!r})")[1] == 0
    env.reset(seed)
    assert env.step(*env.solve())[1] == 1
