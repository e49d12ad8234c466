"""Bayesian ratings, by openskill's Bradley-Terry model. Plackett-Luce can put a shared second place below fourth."""

import math
import random
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from openskill.models import BradleyTerryFull

from ragen.llm_agent.games.results import Scores

# Only the learner changes, so nobody's sigma grows with games (tau). This gamma lets sigma shrink by one game's
# evidence. The default slows that down, and mu - 3 sigma would then rank checkpoints by how long they had played.
_MODEL = BradleyTerryFull(tau=0.0, gamma=lambda _, players, *__: 1 / (players - 1))
_LEAST_SIGMA = 1e-6
"""openskill divides by sigma."""


class Skill(NamedTuple):
    mu: float = _MODEL.mu
    sigma: float = _MODEL.sigma

    @property
    def is_anchor(self) -> bool:
        """Its mu defines the scale, so there is no doubt about it."""
        return self.sigma == 0

    @property
    def rating(self) -> float:
        """What the player is almost surely worth."""
        return self.mu - 3 * self.sigma

    def widened(self, drift: float) -> "Skill":
        return Skill(self.mu, math.hypot(self.sigma, drift))


def win_chance(own: Skill, other: Skill) -> float:
    """A draw counts half. This is the curve that the model is fitted to; its `predict_win` uses a steeper one."""
    spread = math.sqrt(own.sigma**2 + other.sigma**2 + 2 * _MODEL.beta**2)
    return (1 + math.tanh((own.mu - other.mu) / spread / 2)) / 2


def rate(skills: Mapping[str, Skill], games: Sequence[Scores], seed: int) -> dict[str, Skill]:
    """`skills` after `games`. They are shuffled: a run of like games, as in a group, would pull the ratings its way."""
    ordered = sorted(games, key=lambda game: sorted(game.items()))
    random.Random(seed).shuffle(ordered)
    now = dict(skills)
    for game in ordered:
        teams = [[_MODEL.rating(now[player].mu, max(now[player].sigma, _LEAST_SIGMA))] for player in game]
        for player, (after,) in zip(game, _MODEL.rate(teams, scores=list(game.values())), strict=True):
            if not now[player].is_anchor:
                now[player] = Skill(after.mu, after.sigma)
    return now
