"""Who sits down with the learner: itself, a fixed member, or a checkpoint drawn by the chance of beating it."""

import random
from collections.abc import Mapping

from ragen.league.registry import Registry
from ragen.league.skill import win_chance
from ragen.llm_agent.games.players import Lineup, MatchSpec, pinned_seats
from ragen.rollout import LEARNER
from ragen.seeds import derive_seed
from ragen.settings.schema.agent import TagConfig
from ragen.settings.schema.league import LeagueConfig

_LEAST_CHANCE = 1e-3
"""Keeps every weight above zero, however far apart two ratings are."""


def weight(chance: float, config: LeagueConfig) -> float:
    """Prioritised fictitious self-play: `chance` is the learner's of winning."""
    chance = min(max(chance, _LEAST_CHANCE), 1 - _LEAST_CHANCE)
    return float((1 - chance if config.weighting == "hard" else chance * (1 - chance)) ** config.exponent)


def seat_odds(registry: Registry, config: LeagueConfig) -> dict[str, float]:
    """Each player's chance of getting an open seat. Until there is a checkpoint, the learner stands in for them."""
    members, shares = registry.members, config.shares
    checkpoints = {
        name: weight(win_chance(members[LEARNER].skill, members[name].skill), config) for name in registry.paths()
    }
    total = shares.self_play + shares.checkpoints + shares.fixed
    odds: dict[str, float] = {}
    for share, weights in (
        (shares.self_play, {LEARNER: 1.0}),
        (shares.checkpoints, checkpoints or {LEARNER: 1.0}),
        (shares.fixed, dict.fromkeys(config.players, 1.0)),
    ):
        for name, own in weights.items():
            odds[name] = odds.get(name, 0.0) + share / total * own / sum(weights.values())
    return odds


def draw_lineup(odds: Mapping[str, float], entry: TagConfig, fixture: MatchSpec) -> Lineup:
    rng = random.Random(derive_seed("league", fixture.seed, fixture.group))
    drawn = rng.choices(list(odds), list(odds.values()), k=len(fixture.seats))
    return dict(zip(fixture.seats, drawn, strict=True)) | pinned_seats(entry, fixture)
