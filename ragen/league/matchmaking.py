"""Who joins a league, who retires from it, and who is drawn to play against the learner."""

import random
import re
from collections.abc import Iterable, Mapping

from ragen.league.ratings import win_chance
from ragen.league.registry import Member, MemberKind, Registry
from ragen.llm_agent.games.players import API, BASE, BOT, Lineup, MatchSpec, pinned_seats
from ragen.rollout import LEARNER
from ragen.seeds import derive_seed
from ragen.settings.schema.agent import TagConfig
from ragen.settings.schema.league import LeagueConfig


def kind_of(player: str) -> MemberKind:
    """The kind of member that a player's name in the config implies."""
    if player in (LEARNER, BASE):
        return "learner" if player == LEARNER else "base"
    return "bot" if player.startswith(BOT) else "api" if player.startswith(API) else "model"


def enrol(registry: Registry, players: Iterable[str]) -> None:
    for player in players:
        registry.members.setdefault(player, Member.unrated(kind_of(player)))


def inherit(registry: Registry, other: Registry, run_name: str, config: LeagueConfig) -> dict[str, str]:
    """Take in the best checkpoints of another run's league. Returns their paths there, by their paths here."""
    fixed = [name for name in config.players if name in other.members and name != BASE]  # its base may be another
    has_same_scale, paths = any(other.members[name].skill.is_anchor for name in fixed), other.paths()
    if has_same_scale:
        registry.members |= {name: other.members[name].model_copy(update={"games": 0}) for name in fixed}
    sources = {}
    for name in [name for name in other.ranking() if name in paths][: config.max_checkpoints]:
        own_name = re.sub(r"^\W|[^\w.-]", "_", f"{run_name}.{name}", flags=re.ASCII)
        rated = other.members[name] if has_same_scale else Member.unrated("inherited")
        details = {"kind": "inherited", "games": 0, "step": other.members[name].step, "parent": None, "path": own_name}
        registry.members[own_name], sources[own_name] = rated.model_copy(update=details), paths[name]
    return sources


def is_due(registry: Registry, config: LeagueConfig) -> bool:
    """Whether the learner is admitted at the registry's step."""
    interval = config.admit_every
    while config.thin_after and registry.step > interval * config.thin_after:
        interval *= 2
    return registry.step % interval == 0 or not _checkpoints(registry)


def checkpoint_name(step: int) -> str:
    return f"step_{step}"


def admit(registry: Registry, config: LeagueConfig) -> None:
    """Add the current learner as a checkpoint, with its ratings and a sigma of `checkpoint_sigma` or more."""
    name, parent = checkpoint_name(registry.step), next(reversed(_checkpoints(registry)), None)
    learner = registry.members[LEARNER]
    sigma = max(config.ratings.checkpoint_sigma, learner.sigma)
    registry.members[name] = Member(
        kind="checkpoint", elo=learner.elo, mu=learner.mu, sigma=sigma, step=registry.step, parent=parent, path=name
    )


def retire_surplus(registry: Registry, config: LeagueConfig) -> None:
    """Retire checkpoints down to `max_checkpoints`.

    Those that stay are spread over the run, and include the newest and, where there is room, the best.
    """
    while (
        len(playing := [name for name in _checkpoints(registry) if name in registry.paths()]) > config.max_checkpoints
    ):
        best = max(playing, key=lambda name: registry.members[name].rating)
        steps = [-registry.step, *(registry.members[name].step or 0 for name in playing)]  # so the oldest goes late
        gaps = {name: (name == best, steps[place + 2] - steps[place]) for place, name in enumerate(playing[:-1])}
        registry.members[min(gaps, key=gaps.__getitem__)].path = None


def _checkpoints(registry: Registry) -> list[str]:
    """Oldest first."""
    steps = {name: member.step or 0 for name, member in registry.members.items() if member.kind == "checkpoint"}
    return sorted(steps, key=steps.__getitem__)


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


def draw_lineup(odds: Mapping[str, float], entry: TagConfig, match: MatchSpec) -> Lineup:
    """Draw a player for each of a match's open seats."""
    rng = random.Random(derive_seed("league", match.seed, match.group))
    drawn = rng.choices(list(odds), list(odds.values()), k=len(match.seats))
    return dict(zip(match.seats, drawn, strict=True)) | pinned_seats(entry, match)
