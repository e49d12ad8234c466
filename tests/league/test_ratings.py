import math
import random

import pytest

from ragen.league.ratings import Skill, elo_changes, fit_elo, rate_skills, win_chance
from ragen.llm_agent.games.results import by_game, scores_of
from ragen.rollout import Episode, Seating

WIN, DRAW, LOSS = {"a": 1, "b": 0}, {"a": 0, "b": 0}, {"a": 0, "b": 1}


def game(*seats, number=0):
    return [Episode(0, "T", 0, 0, seating=Seating(number, str(i), *seat)) for i, seat in enumerate(seats)]


def test_a_player_in_several_seats_gets_its_mean_score():
    assert scores_of(game(("a", 5), ("b", 9), ("b", 0), ("b", 3))) == {"a": 5, "b": 4}
    assert scores_of(game(("a", 0.1), ("b", 0.1), ("b", 0.1), ("b", 0.1))) == {"a": 0.1, "b": 0.1}


def test_a_game_that_was_cut_short_has_no_scores():
    assert scores_of(game(("a", None), ("b", None))) is None
    assert scores_of([Episode(0, "T", 0, 0)]) is None


def test_episodes_are_gathered_by_game():
    first, second = game(("a", 1), ("b", 0)), game(("a", 0), ("b", 1), number=1)
    assert by_game([first[0], second[0], Episode(9, "T", 0, 0), first[1], second[1]]) == [first, second]


@pytest.mark.parametrize(("played", "change"), [(WIN, 32 / 11), (DRAW, -144 / 11), (LOSS, -320 / 11)])
def test_elo_of_two_players(played, change):
    """400 points ahead, a player is expected to score 10/11."""
    assert elo_changes({"a": 1400, "b": 1000}, [played], k=32) == pytest.approx({"a": change, "b": -change})


def test_elo_of_three_players_shares_k_between_the_pairs():
    # a draws with c (1/2 - 10/11) and loses to b (0 - 10/11); b beats c (1 - 1/2). K is 16 for each pair.
    changes = elo_changes({"a": 1400, "b": 1000, "c": 1000}, [{"a": 3, "b": 7, "c": 3}], k=32)
    assert changes == pytest.approx({"a": 16 * -29 / 22, "b": 16 * 31 / 22, "c": 16 * -2 / 22})


def test_elo_judges_a_steps_games_by_the_ratings_before_it():
    assert elo_changes({"a": 1000, "b": 1000}, [WIN, WIN, LOSS], k=32) == {"a": 16, "b": -16}


def test_hundreds_of_games_do_not_overshoot():
    # Three wins in four are worth 191 points. K is 400/800, so each side moves by 0.5 * 800 * (3/4 - 1/2).
    assert elo_changes({"a": 1000, "b": 1000}, [WIN] * 600 + [LOSS] * 200, k=32) == {"a": 100, "b": -100}


def test_fitted_elo_gives_the_odds_that_were_seen():
    # With the extra draw, a has 10 of 11 points.
    assert fit_elo([WIN] * 9 + [DRAW]) == pytest.approx({"a": 1200, "b": 800})
    chain = fit_elo([WIN] * 9 + [DRAW] + [{"b": 1, "c": 0}] * 9 + [{"b": 0, "c": 0}])
    assert chain == pytest.approx({"a": 1400, "b": 1000, "c": 600})


def test_a_bayesian_update_by_hand():
    spread = math.sqrt(2 * 2**2 + 2 * (25 / 6) ** 2)
    after = rate_skills({"a": Skill(25, 2), "b": Skill(25, 2)}, [WIN], seed=0)
    assert after["a"] == pytest.approx((25 + 4 / spread / 2, 2 * math.sqrt(1 - 4 / spread**2 / 4)))
    assert Skill(25, 2).rating == 19


def test_a_shared_place_lies_between_its_neighbours():
    scores = dict(zip("abcdefg", [9, 7, 7, 5, 4, 3, 0], strict=True))
    a, b, c, d, e, f, g = (s.mu for s in rate_skills(dict.fromkeys(scores, Skill()), [scores], seed=0).values())
    assert a > b == pytest.approx(c)
    assert c > d > e > f > g


def test_a_draw_lifts_the_weaker_player():
    after = rate_skills({"a": Skill(20, 2), "b": Skill(30, 2)}, [DRAW], seed=0)
    # The spread is 6.536, so a was expected to score 0.178, and gains 4 / 6.536 * (0.5 - 0.178).
    assert (after["a"].mu, after["b"].mu) == pytest.approx((20.197, 29.803), abs=1e-3)


def test_the_order_of_a_steps_games_changes_nothing():
    games, start = [WIN] * 300 + [LOSS] * 100, {"a": Skill(), "b": Skill(25, 0)}
    after = rate_skills(start, games, seed=1)
    assert after == rate_skills(start, random.Random(0).sample(games, len(games)), seed=1)
    assert after["b"] == (25, 0)
    assert win_chance(after["a"], after["b"]) == pytest.approx(0.75, abs=0.02)
