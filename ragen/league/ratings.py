"""Two ratings for games of any number of players: Elo, and a Bayesian one whose uncertainty guides matchmaking."""

import math
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from openskill.models import BradleyTerryFull

from ragen.llm_agent.games.results import Scores, duels

START_ELO = 1000.0
MOST_K_IN_A_STEP = 400.0
"""Caps K summed over a step's games. With more, a rating would overshoot the value that their results imply."""
_FIT_ROUNDS = 10_000


def expected_result(own: float, other: float) -> float:
    return 1 / (1 + 10 ** ((other - own) / 400))


def elo_changes(ratings: Mapping[str, float], games: Sequence[Scores], k: float) -> dict[str, float]:
    """What one step's games add to each rating. All use the ratings from before it, so their order is irrelevant.

    >>> elo_changes({"a": 1000, "b": 1000, "c": 1000}, [{"a": 5, "b": 3, "c": 3}], k=32)
    {'a': 16.0, 'b': -8.0, 'c': -8.0}
    """
    gains: dict[str, list[float]] = {}
    for game in games:
        k_for_a_pair = min(k, MOST_K_IN_A_STEP / len(games)) / (len(game) - 1)
        for player, other, result in duels(game):
            surprise = result - expected_result(ratings[player], ratings[other])
            gains.setdefault(player, []).append(k_for_a_pair * surprise)
    return {player: math.fsum(own) for player, own in gains.items()}


def fit_elo(games: Sequence[Scores]) -> dict[str, float]:
    """The likeliest ratings, around a mean of `START_ELO`.

    Each pair gets one extra draw, or a player who won every game would be rated infinitely high.
    """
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
    return {player: START_ELO + rating - fmean(ratings.values()) for player, rating in ratings.items()}


# Bradley-Terry, because openskill's Plackett-Luce can rate a shared second place below fourth.
# Only the learner changes, so nobody's sigma grows with games (tau). This gamma lets sigma shrink by one game's
# evidence. The default slows that down, and mu - 3 sigma would then rank checkpoints by how long they had played.
_MODEL = BradleyTerryFull(tau=0.0, gamma=lambda _, players, *__: 1 / (players - 1))
_LEAST_SIGMA = 1e-6
"""openskill divides by sigma."""


class Skill(NamedTuple):
    """A Bayesian rating: the belief about a player's strength is normal, with mean `mu` and deviation `sigma`."""

    mu: float = _MODEL.mu
    sigma: float = _MODEL.sigma

    @property
    def is_anchor(self) -> bool:
        """Whether this player fixes the scale of the ratings. Its `mu` never changes."""
        return self.sigma == 0

    @property
    def rating(self) -> float:
        """A cautious estimate of the player's strength, by which players are ranked."""
        return self.mu - 3 * self.sigma

    def widened(self, drift: float) -> "Skill":
        return Skill(self.mu, math.hypot(self.sigma, drift))


def win_chance(own: Skill, other: Skill) -> float:
    """The chance that `own` wins, a draw being half. openskill's `predict_win` is steeper than the curve it fits."""
    spread = math.sqrt(own.sigma**2 + other.sigma**2 + 2 * _MODEL.beta**2)
    return (1 + math.tanh((own.mu - other.mu) / spread / 2)) / 2


def rate_skills(skills: Mapping[str, Skill], games: Sequence[Scores], seed: int) -> dict[str, Skill]:
    """`skills` after `games`. The games are shuffled, because a streak of similar ones would bias the ratings."""
    ordered = sorted(games, key=lambda game: sorted(game.items()))
    random.Random(seed).shuffle(ordered)
    now = dict(skills)
    for game in ordered:
        teams = [[_MODEL.rating(now[player].mu, max(now[player].sigma, _LEAST_SIGMA))] for player in game]
        for player, (after,) in zip(game, _MODEL.rate(teams, scores=list(game.values())), strict=True):
            if not now[player].is_anchor:
                now[player] = Skill(after.mu, after.sigma)
    return now
