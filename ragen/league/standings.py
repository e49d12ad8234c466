"""Keeps a registry's ratings: step by step in training, or all at once after a tournament."""

from collections.abc import Sequence

from ragen.league import elo, skill
from ragen.league.games import Scores
from ragen.league.registry import Registry
from ragen.rollout import LEARNER
from ragen.settings.schema.league import LeagueConfig


def rate_step(registry: Registry, games: Sequence[Scores], config: LeagueConfig) -> None:
    """The learner's sigma grows first, so that what it has learnt is credited to it, not taken from its opponents.

    The anchor never moves. Without one the whole scale would wander, and leave retired checkpoints behind.
    """
    members = registry.members
    skills = {name: member.skill for name, member in members.items()}
    skills[LEARNER] = skills[LEARNER].widened(config.ratings.learner_drift)
    for name, after in skill.rate(skills, games, seed=registry.step).items():
        members[name].mu, members[name].sigma = after
    before = {name: member.elo for name, member in members.items()}
    for name, change in elo.changes(before, games, config.ratings.elo_k).items():
        members[name].elo += 0.0 if skills[name].is_anchor else change
    registry.count(games)


def set_anchor(registry: Registry, players: Sequence[str]) -> None:
    """The first of the fixed `players`, unless one of them anchors the ratings already."""
    if not any(registry.members[player].skill.is_anchor for player in players):
        registry.members[players[0]].sigma = 0.0


def rate_afresh(registry: Registry, games: Sequence[Scores]) -> None:
    """For members who do not change, and of whom nothing else is known."""
    members = registry.members
    for name, after in skill.rate(dict.fromkeys(members, skill.Skill()), games, seed=0).items():
        members[name].mu, members[name].sigma = after
    for name, rating in elo.fit(games).items():
        members[name].elo = rating
    registry.count(games)


def table_rows(registry: Registry) -> list[list[str]]:
    """A heading, then the members from the highest rating down."""
    rows = [["rank", "player", "kind", "rating", "mu", "sigma", "elo", "games", "won", "drawn", "lost"]]
    for rank, name in enumerate(registry.ranking(), 1):
        member, results = registry.members[name], registry.results_of(name)
        ratings = f"{member.rating:z.1f}", f"{member.mu:z.1f}", f"{member.sigma:.2f}", f"{member.elo:.0f}"
        counts = member.games, results.wins, results.draws, results.losses
        rows.append([str(rank), name, "retired" if member.is_retired else member.kind, *ratings, *map(str, counts)])
    return rows
