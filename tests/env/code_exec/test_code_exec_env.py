"""Plain tests run harmless programs of their own with no isolation. Anything else is large, and in bubblewrap."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from ragen.env.code_exec import CodeExecEnv, CodeExecEnvConfig, judge
from ragen.env.code_exec.judge import extract_program
from ragen.env.sandbox import Result, SandboxError
from ragen.errors import ConfigError

TESTS = {"inputs": ["101\n", "202\n", "303\n", "404\n"], "outputs": ["Is 10201\n", "Is 40804", "Is 91809", "Is 163216"]}
SQUARE = "print('Is', int(input()) ** 2)"
WRONG_ON_202 = "n = int(input())\nprint('Is', n * n + (n == 202))"


@pytest.fixture
def make(tmp_path):
    judge._cache_entry.cache_clear()

    def make(row=(), **config):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.jsonl"
        path.write_text(json.dumps({"question": "Square it.", "input_output": TESTS, **dict(row)}))
        return CodeExecEnv(CodeExecEnvConfig(**{"data_path": path, "sandbox": "unsafe_none", **config}))

    return make


@pytest.fixture
def runs(monkeypatch):
    """Stands in for the sandbox. Every program compiles, and then gives `runs.result`."""

    class Runs(list):
        result = Result("", "", 0)

    def run_python(code, stdin, *rest):
        if code == judge._COMPILE:
            return Result("", "", 0)
        seen.append((code, stdin))
        if isinstance(seen.result, Exception):
            raise seen.result
        return seen.result

    seen = Runs()
    monkeypatch.setattr(judge, "run_python", run_python)
    return seen


@pytest.mark.parametrize(
    ("program", "reward", "verdict"),
    [
        (SQUARE, 1, "accepted"),
        (f"```python\nprint()\n{SQUARE}  # a || b\nprint(' ')\n```", 1, "accepted"),
        (SQUARE.replace("Is", "is"), 0, "wrong answer"),
        (SQUARE.replace("Is", "Is "), 0, "wrong answer"),
        (WRONG_ON_202, 0, "wrong answer"),
        (f"{SQUARE}\nexit(1)", 0, "runtime error"),
        ("raise SyntaxError", 0, "runtime error"),
        ("print(", -0.1, "does not compile"),
        ("return 1", -0.1, "does not compile"),
        *[(junk, -0.1, "no program") for junk in ("", " \n", "```python\n```", None, 7, b"print(1)")],
    ],
)
def test_rewards(make, program, reward, verdict):
    _, paid, done, info = make().step(program)
    assert (paid, done, info["verdict"]) == (reward, True, verdict)
    assert (info["success"], info["action_is_valid"]) == (reward == 1, reward >= 0)


def test_partial_credit_counts_the_tests_after_a_failure_but_is_no_success(make):
    _, reward, _, info = make(partial_credit=True).step(WRONG_ON_202)
    assert (reward, info["tests_passed"], info["success"]) == (0.75, 0.75, False)


def test_space_at_the_end_of_a_line_does_not_count(make):
    row = {"input_output": {"inputs": [""], "outputs": ["1 2 \n3\n"]}}
    assert make(row).step("print(1, 2); print(3, end=' ')")[1] == 1
    assert make(row).step("print(1, 2, 3)")[1] == 0


def test_the_penalty_can_be_set(make):
    assert make(compile_failure_reward=-0.5, partial_credit=True).step("")[1] == -0.5


def test_there_is_one_attempt(make):
    env = make()
    env.step("")
    _, reward, done, info = env.step(SQUARE)
    assert (reward, done, info["success"], env.solve()) == (0, True, False, None)
    env.reset(0)
    assert [env.step(SQUARE)[1], env.step(SQUARE)[1], env.solve()] == [1, 0, []]


def test_an_error_is_cut_short_and_kept_out_of_the_observation(make):
    env = make()
    observation, _, _, info = env.step("raise ValueError('x' * 900 + input())")
    assert observation == env.render() == "Square it.\n\nVerdict: runtime error"
    assert info["stderr"] == "x" * 497 + "101"


def test_solve_takes_the_first_of_the_files_solutions_that_passes(make):
    assert make({"solutions": ["print 1", SQUARE]}).solve() == [SQUARE]
    assert make({"solutions": ["print 1"]}).solve() is None
    assert make().solve() is None


def test_an_expected_output_may_be_longer_than_the_usual_limit(make):
    env = make({"input_output": {"inputs": [""], "outputs": ["é" * 10**6]}})
    assert env.step("print('é' * 10**6)")[1] == 1


def test_the_sandbox_gets_only_program_and_input_and_judging_stops_at_a_failure(make, runs):
    make().step("program")
    assert runs == [("program", "101\n")]


def test_an_endless_loop_costs_three_time_limits_at_most(make, runs):
    runs.result = Result("", "", -9, "time")
    make(partial_credit=True).step("program")
    assert len(runs) == 3


def test_a_group_that_gives_one_program_runs_it_once(make, runs):
    with ThreadPoolExecutor(16) as pool:
        assert set(pool.map(lambda env: env.step("program")[1], [make() for _ in range(16)])) == {0}
    assert len(runs) == 1


def test_other_tests_or_settings_are_judged_anew(make, runs):
    other_outputs = {"input_output": TESTS | {"outputs": list("abcd")}}
    for env in (make(), make(other_outputs), make(memory_mb=99), make(seconds_per_test=1)):
        env.step("program")
    assert len(runs) == 4


@pytest.mark.parametrize(
    "result",
    [Result("", "", -9, "time"), Result("", "", -9, "memory"), Result("", "", -9), Result("", "MemoryError", 1)],
)
def test_what_load_may_have_caused_is_not_remembered(make, runs, result):
    runs.result = result
    make().step("program")
    make().step("program")
    assert len(runs) == 2


def test_an_outage_raises_and_is_not_remembered(make, runs):
    runs.result = SandboxError("down")
    with pytest.raises(SandboxError):
        make().step("program")
    runs.result = Result("Is 10201", "", 0)
    assert make().step("program")[3]["tests_passed"] == 0.25


@pytest.mark.parametrize(
    "answer",
    [
        "\n a = 1\n b = '```'\n",
        "```\na = 1\nb = '```'\n```",
        "Here it is: ```Python3\r\na = 1\nb = '```'```\r\nDone.",
        "1. Run this:\n   ```py\n   a = 1\n   b = '```'\n   ```",
        "```python\na = 1\nb = '```'",
        "```python\nfirst try\n```\nBetter:\n```python\na = 1\nb = '```'\n```\nIt prints:\n```\n1\n```",
    ],
)
def test_the_program_is_found_with_or_without_fences(answer):
    assert extract_program(answer) == "a = 1\nb = '```'"


@pytest.mark.parametrize(
    "bad",
    [
        {"sandbox": "none"},
        {"seconds_per_test": 0},
        {"memory_mb": 8},
        {"compile_failure_reward": 0.5},
        {"difficulties": []},
        {"difficulties": ["interview"]},
    ],
)
def test_bad_settings_are_refused(bad):
    with pytest.raises(ConfigError, match=next(iter(bad))):
        CodeExecEnvConfig(**bad)


@pytest.mark.large
@pytest.mark.parametrize(
    "text",
    ["\0", "\ud800", "9" * 5000, "١٢", "(" * 10**5, "-" * 10**5 + "1", "a" + ".a" * 10**5, "```" + " " * 10**5 + "!"],
    ids=range(8),
)
def test_hostile_text_earns_nothing(make, text):
    _, reward, _, info = make(sandbox="bubblewrap").step(text)
    assert reward <= 0
    assert not info["success"]


@pytest.mark.large
@pytest.mark.parametrize(
    ("code", "limit"),
    [
        ("time.sleep(20)", "time"),
        ("held = b'x' * 200 * 2**20; time.sleep(20)", "memory"),
        ("print(' ' * 10**7)", "output"),
    ],
)
def test_a_right_answer_past_a_limit_fails(make, code, limit):
    env = make(sandbox="bubblewrap", seconds_per_test=1, memory_mb=32)
    _, reward, _, info = env.step(f"import sys, time\n{SQUARE}\nsys.stdout.flush()\n{code}")
    assert (reward, info["verdict"]) == (0, f"{limit} limit exceeded")


@pytest.mark.large
def test_a_program_cannot_look_the_answers_up(make):
    env = make(sandbox="bubblewrap")
    assert "FileNotFoundError" in env.step(f"open({str(env.config.data_path)!r})")[3]["stderr"]
