"""Finished games as ratings see them: a score for each player."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean

from ragen.rollout import Episode

Game = list[Episode]
"""One episode for each seat."""
Scores = Mapping[str, float]
"""One game. Only the order of its players' scores counts."""


def by_game(episodes: Iterable[Episode]) -> list[Game]:
    games: dict[int, Game] = {}
    for episode in episodes:
        if episode.seating:
            games.setdefault(episode.seating.game, []).append(episode)
    return list(games.values())


def scores_of(game: Game) -> dict[str, float] | None:
    """A player in several seats gets the mean of their standings. None unless the game was played to its end."""
    standings: dict[str, list[float]] = {}
    for seating in (episode.seating for episode in game):
        if seating is None or seating.standing is None:
            return None
        standings.setdefault(seating.player, []).append(seating.standing)
    # Rounded, because the mean of three times 0.1 must still draw with 0.1.
    return {player: round(fmean(own), 9) for player, own in sorted(standings.items())}


def why_unfinished(games: Sequence[Game]) -> str:
    unfinished = [game for game in games if not scores_of(game)]
    episodes = [episode for game in unfinished for episode in game]
    if error := next((episode.error for episode in episodes if episode.error), None):
        cause = f"One failed with: {error}"
    elif any(episode.outcome == "overflow" for episode in episodes):
        cause = "A context grew too long: raise actor_rollout_ref.rollout.max_model_len."
    else:
        cause = f"Raise agent_proxy.max_turn or custom_envs.{episodes[0].tag}.max_actions_per_traj."
    return f"{len(unfinished)} of {len(games)} games did not reach their end, and are not ranked. {cause}"


def duels(game: Scores) -> Iterator[tuple[str, str, float]]:
    """Every pair of players, both ways round, with the first one's result: 1, 0.5 or 0."""
    for player, other in itertools.permutations(game, 2):
        yield player, other, 0.5 if game[player] == game[other] else float(game[player] > game[other])
