import math
from collections import Counter

import pytest

from ragen.league.matchmaking import draw_lineup, seat_odds
from ragen.league.registry import Member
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
