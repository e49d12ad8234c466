"""Each kind of question has one right answer, which exploring reveals and nothing else does."""

import collections
import dataclasses
import difflib
import itertools
import math
import re

import pytest

from ragen.env.spatial import SpatialEnv, SpatialEnvConfig
from ragen.env.spatial.questions import KINDS
from tests.env.spatial import spatial_oracle as oracle

each_kind = pytest.mark.parametrize("kind", KINDS)
DEFAULT, TAG = ((10, 10), 3), ((20, 20), 5)
EXTREMES = [((6, 6), 3), ((6, 6), 12), ((6, 64), 3), ((64, 6), 5), ((64, 64), 12)]


def large(*values):
    return pytest.param(*values, marks=pytest.mark.large)


def episodes(kind, room, count):
    """With no more steps than the config demands for the kind."""
    env = SpatialEnv(SpatialEnvConfig(*room, max_exp_steps=KINDS[kind].steps, eval_tasks=[kind]))
    for seed in range(count):
        env.reset(seed)
        yield env


def explore(env):
    """Play the solver's exploration, and return the letter that it then gives."""
    *exploration, answer = env.solve()
    assert exploration
    for action in exploration:
        assert env.step(action)[3]["action_is_effective"]
    return re.fullmatch(r"Actions: \[Term\((.)\)\]", answer)[1]


@each_kind
@pytest.mark.parametrize(("room", "count"), [(DEFAULT, 25), (TAG, 3), large(TAG, 100)])
def test_one_choice_is_true_and_the_solvers_observations_rule_out_the_rest(kind, room, count):
    for env in episodes(kind, room, count):
        letter = explore(env)
        assert oracle.true_letters(kind, env.render(), env._task.room.objects) == [letter]
        assert oracle.open_letters(kind, env.render(), env.legend()) == [letter]
        assert env.step(f"Term({letter})")[1] == 10


@each_kind
def test_before_exploring_every_choice_is_open(kind):
    for env in episodes(kind, ((6, 6), 5), 2):
        assert oracle.open_letters(kind, env.render(), env.legend()) == list("ABCD")


@each_kind
@pytest.mark.parametrize("count", [1, large(5)])
def test_the_smallest_largest_and_thinnest_rooms_can_be_won(kind, count):
    for env in itertools.chain.from_iterable(episodes(kind, room, count) for room in EXTREMES):
        assert oracle.true_letters(kind, env.render(), env._task.room.objects) == [explore(env)]


def twins(env):
    """For each letter, the episode in the room where that letter is right."""
    for letter in env._task.choices:
        twin = SpatialEnv(env.config)
        twin._task = dataclasses.replace(env._task, answer=letter)
        yield letter, twin


@each_kind
def test_the_same_opening_text_stands_for_a_room_with_each_answer(kind):
    for env in episodes(kind, TAG, 3):
        for letter, twin in twins(env):
            assert (twin.legend(), twin.render()) == (env.legend(), env.render())
            assert oracle.true_letters(kind, env.render(), twin._task.room.objects) == [letter]


@each_kind
def test_the_solver_acts_only_on_what_it_has_seen(kind):
    for env in episodes(kind, TAG, 3):
        action_after = {}
        for _, twin in twins(env):
            for action in twin.solve():
                assert action_after.setdefault(twin.render(), action) == action
                twin.step(action)


def blind_guesses(observation):
    """The letter that each of several policies picks from the opening text."""
    choices = oracle.choices(observation)
    question = re.search(r"Question: .*", observation)[0]

    def likeness(text, others):
        return sum(difflib.SequenceMatcher(None, text.split(), other.split()).ratio() for other in others)

    scores = {
        "length": len,
        "alphabet": str,
        "size of its numbers": lambda text: sum(map(int, re.findall(r"\d+", text))),
        "likeness to the others": lambda text: likeness(text, choices.values()),
        "likeness to the question": lambda text: likeness(text, [question]),
    }
    guesses = {f"always {letter}": letter for letter in choices}
    for (name, score), pick in itertools.product(scores.items(), (min, max)):
        guesses[f"{pick.__name__} {name}"] = pick(choices, key=lambda letter, score=score: score(choices[letter]))
    return guesses


@each_kind
@pytest.mark.parametrize(("room", "count"), [(DEFAULT, 80), large(TAG, 400)])
def test_policies_that_never_explore_score_chance(kind, room, count):
    wins = collections.Counter()
    for env in episodes(kind, room, count):
        for policy, letter in blind_guesses(env.render()).items():
            wins[policy] += letter == env._task.answer
    chance = 1 / 2 if (kind, room) == ("bwd_pov", DEFAULT) else 1 / 4  # three objects leave two viewpoints
    rates = {policy: won / count for policy, won in wins.items()}
    print(f"{kind}: {min(rates.values()):.3f} to {max(rates.values()):.3f}")
    assert rates == pytest.approx(dict.fromkeys(rates, chance), abs=4 * math.sqrt(chance * (1 - chance) / count))


def test_kinds_are_drawn_uniformly():
    env, counts = SpatialEnv(), collections.Counter()
    for seed in range(200):
        env.reset(seed)
        counts[env.step("Term(A)")[3]["kind"]] += 1
    assert counts == pytest.approx(dict.fromkeys(KINDS, 20), abs=13)
