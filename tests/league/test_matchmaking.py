import math
import random
from collections import Counter

import pytest

from ragen.league.matchmaking import admit, draw_lineup, is_due, retire_surplus, seat_odds
from ragen.league.ratings import expected_result
from ragen.league.registry import Member, rate_step
from ragen.llm_agent.games.players import MatchSpec

SPREAD = math.sqrt(2) * 25 / 6


@pytest.fixture
def three_checkpoints(registry):
    """The learner's chances against them are 3/4, 1/2 and 1/4."""
    registry.members["learner"].sigma = 0
    for step, odds in enumerate([3, 1, 1 / 3]):
        mu = 25 - SPREAD * math.log(odds)
        registry.members[f"s{step}"] = Member(kind="checkpoint", elo=0, mu=mu, sigma=0, step=step, path=f"s{step}")
    registry.members["retired"] = Member.unrated("checkpoint", step=9)
    return registry


@pytest.mark.parametrize(
    ("weighting", "exponent", "weights"), [("hard", 2, [1, 4, 9]), ("even", 1, [3, 4, 3]), ("hard", 0, [1, 1, 1])]
)
def test_checkpoints_are_weighted_by_the_chance_of_winning(three_checkpoints, config, weighting, exponent, weights):
    odds = seat_odds(three_checkpoints, config.league.with_changes({"weighting": weighting, "exponent": exponent}))
    checkpoints = {f"s{step}": 0.5 * weight / sum(weights) for step, weight in enumerate(weights)}
    assert odds == pytest.approx({"learner": 0.3, "bot:random": 0.2, **checkpoints})


def test_checkpoints_that_always_lose_still_fill_their_share(three_checkpoints, config):
    three_checkpoints.members["learner"].mu = 1e6
    assert seat_odds(three_checkpoints, config.league.with_changes({"exponent": 20}))["s0"] == pytest.approx(0.5 / 3)


def test_the_learner_stands_in_until_there_is_a_checkpoint(registry, config):
    league = config.league.with_changes(
        {"players": ["a", "b"], "shares": {"self_play": 0, "checkpoints": 3, "fixed": 1}}
    )
    assert seat_odds(registry, league) == {"learner": 0.75, "a": 0.125, "b": 0.125}


def test_lineups_follow_the_odds_and_the_pinned_seats(config):
    entry = config.custom_envs["TicTacToeDuel"].with_changes({"seats": {"C": "pinned"}})
    matches = [MatchSpec("T", ("A", "B", "C"), 0, seed, seed) for seed in range(1000)]
    lineups = [draw_lineup({"a": 0.8, "b": 0.2}, entry, match) for match in matches]
    seated = Counter(pair for lineup in lineups for pair in lineup.items())
    assert (seated["A", "learner"], seated["B", "learner"], seated["C", "pinned"]) == (500, 500, 1000)
    assert seated["A", "a"] + seated["B", "a"] == pytest.approx(800, abs=40)
    assert lineups == [draw_lineup({"a": 0.8, "b": 0.2}, entry, match) for match in matches]


def admit_until(registry, league, last):
    for registry.step in range(1, last + 1):
        if is_due(registry, league):
            admit(registry, league)
            retire_surplus(registry, league)
    return [member.step for member in registry.members.values() if member.kind == "checkpoint"]


@pytest.mark.parametrize(
    ("thin_after", "steps"), [(4, [1, 5, 10, 15, 20, 30, 40, 60]), (None, [1, *range(5, 61, 5)])], ids=["thin", "even"]
)
def test_the_schedule_of_admissions(registry, config, thin_after, steps):
    assert admit_until(registry, config.league.with_changes({"admit_every": 5, "thin_after": thin_after}), 60) == steps


@pytest.mark.parametrize(("own_sigma", "sigma"), [(0.3, 1.0), (4.0, 4.0)])
def test_a_checkpoint_inherits_the_learners_ratings(registry, config, own_sigma, sigma):
    learner = registry.members["learner"]
    learner.elo, learner.mu, learner.sigma, learner.games = 1234, 31, own_sigma, 500
    admit_until(registry, config.league, 10)
    new = registry.members["step_10"]
    assert (new.elo, new.mu, new.sigma, new.games, new.parent) == (1234, 31, sigma, 0, "step_1")


def test_those_that_stay_are_spread_out_and_include_the_best_and_the_newest(registry, config):
    league = config.league.with_changes({"max_checkpoints": 100})
    admit_until(registry, league, 100)
    registry.members["step_90"].mu = 40
    retire_surplus(registry, league.with_changes({"max_checkpoints": 4}))
    first, middle, *last = registry.paths()
    assert (first, last) == ("step_1", ["step_90", "step_100"])
    assert 30 <= registry.members[middle].step <= 60
    retire_surplus(registry, league.with_changes({"max_checkpoints": 1}))
    assert list(registry.paths()) == ["step_100"]
    assert registry.members["step_90"].is_retired


@pytest.mark.parametrize("seed", range(2))
def test_ratings_follow_a_learner_that_improves(registry, config, seed):
    """It gains 4 Elo a step. Groups of games share a lineup, the first seat is worth 100 Elo, and some games draw."""
    league, rng, true = config.league, random.Random(seed), {"bot:random": 1000}
    for registry.step in range(1, 101):
        true["learner"], odds, games = 1000 + 4 * registry.step, seat_odds(registry, league), []
        for group in range(16):
            match = MatchSpec("T", ("X", "O"), group, (seed * 101 + registry.step) * 16 + group, number=group)
            first, second = draw_lineup(odds, config.custom_envs["TicTacToeDuel"], match).values()
            chance = expected_result(true[first] + 100, true[second])
            points = [(rng.random() < chance) + (rng.random() < chance) for _ in range(8)]
            games += [{first: own, second: 1} for own in points if first != second]
        rate_step(registry, games, league)
        if is_due(registry, league):
            admit(registry, league)
            retire_surplus(registry, league)
            true[f"step_{registry.step}"] = true["learner"]
    chosen = [registry.members[f"step_{step}"] for step in (1, 30, 60, 100)]
    assert [m.rating for m in chosen] == sorted(m.rating for m in chosen)
    assert [m.elo for m in chosen] == sorted(m.elo for m in chosen)
    assert all(member.elo == pytest.approx(true[name], abs=90) for name, member in registry.members.items())
    assert (registry.members["bot:random"].elo, registry.members["bot:random"].mu) == (1000, 25)
