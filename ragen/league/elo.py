"""Elo ratings, for games of any number of players."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean

from ragen.llm_agent.games.results import Scores, duels

START = 1000.0
MOST_K_IN_A_STEP = 400.0
"""With more, a step's games would carry a rating past the value that they speak for."""
_FIT_ROUNDS = 10_000


def expected_result(own: float, other: float) -> float:
    return 1 / (1 + 10 ** ((other - own) / 400))


def changes(ratings: Mapping[str, float], games: Sequence[Scores], k: float) -> dict[str, float]:
    """What one step's games add to each rating. All are judged by the ratings before it, so their order is nothing.

    >>> changes({"a": 1000, "b": 1000, "c": 1000}, [{"a": 5, "b": 3, "c": 3}], k=32)
    {'a': 16.0, 'b': -8.0, 'c': -8.0}
    """
    gains: dict[str, list[float]] = {}
    for game in games:
        k_for_a_pair = min(k, MOST_K_IN_A_STEP / len(games)) / (len(game) - 1)
        for player, other, result in duels(game):
            surprise = result - expected_result(ratings[player], ratings[other])
            gains.setdefault(player, []).append(k_for_a_pair * surprise)
    return {player: math.fsum(own) for player, own in gains.items()}


def fit(games: Sequence[Scores]) -> dict[str, float]:
    """The likeliest ratings, around a mean of `START`. Each pair gets one extra draw, or a clean sweep is infinite."""
    met: dict[str, Counter[str]] = {}
    points: dict[str, float] = {}
    for player, other, result in (duel for game in games for duel in duels(game)):
        met.setdefault(player, Counter())[other] += 1
        points[player] = points.get(player, 0.0) + result
    strength = dict.fromkeys(met, 1.0)
    for _ in range(_FIT_ROUNDS):  # Zermelo's iteration
        before = dict(strength)
        for player, others in met.items():
            exposure = sum((count + 1) / (strength[player] + strength[other]) for other, count in others.items())
            strength[player] = (points[player] + len(others) / 2) / exposure
        if all(math.isclose(before[player], strength[player], rel_tol=1e-9) for player in met):
            break
    ratings = {player: 400 * math.log10(value) for player, value in strength.items()}
    return {player: START + rating - fmean(ratings.values()) for player, rating in ratings.items()}
