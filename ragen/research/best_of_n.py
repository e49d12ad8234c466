"""Best-of-N: try each sampled reply on a fork of the environment, play the best, and train on all as one group."""

import itertools
import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from ragen.errors import ConfigError
from ragen.extensions import Extension, TrainingGroups
from ragen.llm_agent.env_calls import check_forks
from ragen.llm_agent.env_state import EnvState
from ragen.rollout import Episode, Group, Turn
from ragen.settings.schema.agent import BestOfNConfig


class BestOfN(Extension):
    name = "best_of_n"

    def check_environment(self, env: Any, tag: str) -> None:
        if self.config.tools_of(tag) or self.config.custom_reward_function.path:
            raise ConfigError(
                "agent_proxy.best_of_n scores each answer by the step that it makes, so it goes with neither tools "
                "nor custom_reward_function. Drop one."
            )
        check_forks(env, tag, "agent_proxy.best_of_n")

    def choose(self, agents: Sequence[EnvState], replies: Sequence[Sequence[Turn]]) -> list[list[Turn]]:
        """Where several agents move at once, each tries its replies against the others' first.

        Among equals the first is played, so where a step tells nothing apart, play is that of the policy itself.
        """
        firsts = [(agent, turns[0]) for agent, turns in zip(agents, replies, strict=True)]
        return [[_best(agent, turns, firsts)] for agent, turns in zip(agents, replies, strict=True)]

    def regroup(self, training: TrainingGroups) -> TrainingGroups:
        return BestOfNGroups(training.groups, self.config.agent_proxy.best_of_n)


def _best(agent: EnvState, turns: Sequence[Turn], others: Sequence[tuple[EnvState, Turn]]) -> Turn:
    if len(turns) == 1:
        return turns[0]
    tried = [agent.try_out(turn, others) for turn in turns]
    best = max(range(len(turns)), key=lambda number: tried[number].turn.reward + tried[number].turn.penalty)
    turns[best].candidates = [tried.pop(best), *tried]
    return turns[best]


class BestOfNGroups(TrainingGroups):
    """Each decision becomes a group, whose episodes are its candidates.

    With G(t) = r(t) + gamma G(t + 1) over the played turns, a candidate scores its own reward plus a future.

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

    def as_played(self, advantages: Mapping[int, list[float]]) -> dict[int, list[float]]:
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


EXTENSION = BestOfN
