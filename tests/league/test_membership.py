import random

import pytest

from ragen.league import matchmaking
from ragen.league.matchmaking import draw_lineup, seat_odds
from ragen.league.ratings import expected_result
from ragen.league.registry import rate_step
from ragen.llm_agent.games.players import MatchSpec


def admit_until(registry, league, last):
    for registry.step in range(1, last + 1):
        if matchmaking.is_due(registry, league):
            matchmaking.admit(registry, league)
            matchmaking.retire_surplus(registry, league)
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
    matchmaking.retire_surplus(registry, league.with_changes({"max_checkpoints": 4}))
    first, middle, *last = registry.paths()
    assert (first, last) == ("step_1", ["step_90", "step_100"])
    assert 30 <= registry.members[middle].step <= 60
    matchmaking.retire_surplus(registry, league.with_changes({"max_checkpoints": 1}))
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
        if matchmaking.is_due(registry, league):
            matchmaking.admit(registry, league)
            matchmaking.retire_surplus(registry, league)
            true[f"step_{registry.step}"] = true["learner"]
    chosen = [registry.members[f"step_{step}"] for step in (1, 30, 60, 100)]
    assert [m.rating for m in chosen] == sorted(m.rating for m in chosen)
    assert [m.elo for m in chosen] == sorted(m.elo for m in chosen)
    assert all(member.elo == pytest.approx(true[name], abs=90) for name, member in registry.members.items())
    assert (registry.members["bot:random"].elo, registry.members["bot:random"].mu) == (1000, 25)
