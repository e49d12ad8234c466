"""Credit under best-of-N: each decision becomes a group, whose episodes are its candidates."""

import itertools
import math
from collections.abc import Mapping, Sequence
from statistics import fmean

from ragen.rollout import Episode, Group
from ragen.settings.schema.agent import BestOfNConfig


class Decisions:
    """With G(t) = r(t) + gamma G(t + 1) over the played turns, a candidate scores its own reward plus a future.

    The future of the played move is G(t) less what that move gave when it was tried, and every candidate that made
    the same move gets it. Giving it to all would cancel the game's result against the group's mean.
    """

    def __init__(self, played: Sequence[Group], config: BestOfNConfig) -> None:
        self.groups: list[Group] = []
        self._config = config
        self._ids = itertools.count()
        self._chosen: dict[int, list[Episode]] = {}  # by a played episode's id, the candidates that it consists of
        for group in played:
            futures = {episode.id: self._futures(episode) for episode in group.played_episodes}
            for episode in group.played_episodes:
                for number in range(len(episode.turns)):
                    peers = [f[number] for peer, f in futures.items() if peer != episode.id and number < len(f)]
                    self._add(episode, number, futures[episode.id][number], peers)

    def by_played_episode(self, advantages: Mapping[int, list[float]]) -> dict[int, list[float]]:
        """The candidates' `advantages` as those of the played tokens, with NaN where a decision was not trained on."""
        return {
            played: [value for one in chosen for value in advantages.get(one.id, [math.nan] * one.num_sampled)]
            for played, chosen in self._chosen.items()
            if any(one.id in advantages for one in chosen)
        }

    def _futures(self, episode: Episode) -> list[float]:
        futures, to_go = [], 0.0
        for turn in reversed(episode.turns):
            to_go = turn.reward + turn.penalty + self._config.gamma * to_go
            futures.append(to_go - turn.candidates[0].turn.reward - turn.candidates[0].turn.penalty)
        return futures[::-1]

    def _add(self, played: Episode, number: int, future: float, peers_futures: list[float]) -> None:
        candidates, group = played.turns[number].candidates, Group(len(self.groups), played.tag, played.seed, [])
        guess = fmean(peers_futures) if peers_futures and self._config.unplayed_future == "group_mean" else 0.0
        for candidate in candidates:
            episode = Episode(next(self._ids), group.tag, group.seed, group.id, [candidate.turn], played.outcome)
            to_come = future if candidate.move == candidates[0].move else 0.0 if candidate.ends else guess
            episode.custom_score = episode.score + to_come
            group.episodes.append(episode)
        self.groups.append(group)
        self._chosen.setdefault(played.id, []).append(group.episodes[0])
