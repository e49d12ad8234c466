"""The reasoning-gym adapter. What starts a further helper, or goes through all the tasks, is large."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from ragen.env import make
from ragen.env.isolated import Helper
from ragen.env.reasoning_gym import env as adapter
from ragen.env.reasoning_gym.library import EVALUATING, is_admissible, own_score
from ragen.errors import ConfigError

SURVEY = ["tests.env.reasoning_gym.survey:Survey"]


def reward(env, answer, seed=1):
    env.reset(seed)
    return env.step(answer)[1]


def test_the_shipped_tag_needs_no_sandbox_and_pays_for_the_sum_alone(monkeypatch):
    monkeypatch.setattr(adapter, "Sandbox", None)

    def play(seed):
        env = make("ReasoningGym", settings={"min_terms": 3, "max_terms": 3})
        terms = re.findall(r"(?:[-+] )?\d+", env.reset(seed))
        total = sum(int(term.replace(" ", "")) for term in terms)
        return len(terms), [reward(env, answer, seed) for answer in (f" {total}\n", str(total + 1), f"{total} or 1")]

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(play, [0, 1, -7, 2**70])) == [(3, [1, 0, 0])] * 4


def test_only_the_first_answer_counts():
    env = make("ReasoningGym")
    [right] = env.solve()
    assert [env.step(answer)[1:3] for answer in ("x", right)] == [(0, True), (0, True)]
    assert env.solve() is None


@pytest.mark.parametrize(("partial_credit", "paid"), [(False, 0), (True, 0.01)])
def test_credit_for_junk_is_paid_only_on_request(partial_credit, paid):
    _, given, _, info = make("ReasoningGym", task="color_cube_rotation", partial_credit=partial_credit).step("junk")
    assert (given, info["score"], info["success"]) == (paid, 0.01, False)


@pytest.mark.parametrize(
    ("task", "junk"), [("prime_factorization", "x"), ("complex_arithmetic", "nan"), ("game_of_life_halting", "x")]
)
def test_junk_that_trips_a_scorer_earns_nothing(task, junk):
    env = make("ReasoningGym", task=task, partial_credit=True)
    assert reward(env, *env.solve(), seed=0) == 1
    assert reward(env, junk) == 0


@pytest.mark.parametrize(
    ("task", "near"),
    [
        ("coin_flip", lambda right: "0"),
        ("gsm_symbolic", lambda right: f"-{right}"),
        ("number_format", lambda right: str(float(right) + 0.005)),
        ("spell_backward", lambda right: right + "s"),
        ("coin_flip", lambda right: right[:3]),
        ("number_sorting", lambda right: str([float(number) + 0.5 for number in json.loads(right.replace("'", '"'))])),
        ("decimal_arithmetic", lambda right: f"{float(right) + 0.0009:.6f}"),
    ],
)
def test_a_near_miss_earns_nothing(task, near):
    env = make("ReasoningGym", task=task)
    [right] = env.solve()
    assert [reward(env, answer, seed=0) for answer in (right, near(right))] == [1, 0]


def test_a_premise_is_no_conclusion():
    entry = {"metadata": {"premises": ["(P ∧ Q)"], "example_answer": "(Q ∧ P)"}}
    assert [own_score("propositional_logic", answer, entry) for answer in ("P∧Q", "(Q ∧ P)")] == [0, None]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "chain_summ"}, "Did you mean 'chain_sum'"),
        ({"settings": {"max_term": 3}}, "Did you mean 'max_terms'"),
        ({"settings": {"min_terms": 9, "max_terms": 2}}, "chain_sum refuses env_config.settings"),
        ({"settings": {"seed": 1}}, "RAGEN draws the tasks"),
        ({"task": "composite"}, "give each a tag"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ConfigError, match=message):
        make("ReasoningGym", **settings)


@pytest.mark.parametrize("task", EVALUATING)
@pytest.mark.parametrize("answer", ["integrate(x, x)", "Integral(x)", "expand(x)", "entry['answer']", "open('x')"])
def test_an_answer_cannot_have_python_do_the_work(task, answer):
    assert not is_admissible(task, answer, None)


@pytest.mark.large
def test_puzzle24_wants_its_own_numbers():
    env = make("ReasoningGym", task="puzzle24")
    assert reward(env, *env.solve(), seed=0) == 1
    assert reward(env, "6 * 4 * 1 * 1", seed=0) == 0


@pytest.mark.large
def test_a_scorer_that_would_never_finish_gives_nothing(monkeypatch):
    env = make("ReasoningGym", task="simple_integration")
    assert reward(env, f"{env.solve()[0]} + C", seed=0) == 1
    monkeypatch.setattr(adapter, "SCORING_CPU_SECONDS", 0.3)
    assert reward(env, "9**9**9**9") == 0


@pytest.mark.large
def test_an_evaluating_scorer_cannot_reach_the_users_files(tmp_path):
    """The form of answers already stops this one, so it goes straight to the library's scorer."""
    secret, task = tmp_path / "secret", adapter.GeneratorSpec.of(make("ReasoningGym", task="string_insertion").config)
    secret.write_text("ABC")
    scorer = ["reasoning_gym:get_score_answer_fn", "string_insertion"]
    arguments = [f"open({str(secret)!r}).read()", {"answer": "ABC"}]
    scores = [adapter.helper_for(kind).call(scorer, "__call__", arguments, 5) for kind in (None, task.sandbox)]
    assert scores == [0.1, 0]


@pytest.fixture(scope="module")
def survey():
    helper = Helper()
    names = helper.call(SURVEY, "names", [], 5)
    yield {name: helper.call(SURVEY, "examine", [name], 60) for name in names}
    helper.close()


@pytest.mark.large
def test_exactly_the_listed_scorers_evaluate_answers(survey):
    assert {name for name, found in survey.items() if found["runs_the_answer"]} == EVALUATING.keys()
    # These have such a call, but give it their own entry, or mean a parser of their own.
    harmless = {"number_sorting", "bitwise_arithmetic", "propositional_logic"}
    assert {name for name, found in survey.items() if found["could_run_code"]} - harmless == EVALUATING.keys()


@pytest.mark.large
def test_every_task_pays_for_its_reference_and_not_for_junk(survey):
    assert len(survey) >= 105
    unsolved = {name for name, found in survey.items() if found["reference_score"] != 1}
    assert unsolved - {"intermediate_integration"} == {"boxnet", "rush_hour"}
    assert [name for name, found in survey.items() if found["best_junk_score"] == 1] == []


@pytest.mark.large
def test_a_seed_means_the_same_in_another_process():
    names = ["isomorphic_strings", "knight_swap", "pool_matrix", "ransom_note", "word_ladder"]
    script = f"from ragen.env import make; print(ascii([make('ReasoningGym', task=n).reset(7) for n in {names}]))"
    output = subprocess.check_output([sys.executable, "-c", script], env={"PYTHONHASHSEED": "123"})
    assert output.decode().strip() == ascii([make("ReasoningGym", task=name).reset(7) for name in names])
