"""Decides the reward that training pays for each turn: the mix of its parts, normalisation, then placement."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ragen.rollout import Episode, Group
from ragen.settings.schema.agent import RewardNormalizationConfig
from ragen.settings.schema.rewards import ENV

EPSILON = 1e-6
ROUNDING = 8 * 2.0**-23
"""Scores are equal if they differ by at most this share of their rewards' size: eight steps of a float32."""


def mix_rewards(episodes: Sequence[Episode], weights: Mapping[str, float]) -> None:
    """Make each turn's reward, and each candidate's, the weighted sum of its parts.

    The environment's own reward is kept as a part, so a later mix starts from the same values.
    """
    for played in (turn for episode in episodes for turn in episode.turns):
        for turn in (played, *(candidate.turn for candidate in played.candidates)):
            turn.reward_parts.setdefault(ENV, turn.reward)
            turn.reward = math.fsum(weight * turn.reward_parts.get(name, 0.0) for name, weight in weights.items())


def tied_scores(group: Group) -> list[float]:
    """Those of its played episodes. If only rounding tells them apart, they are made equal."""
    scores = [episode.score for episode in group.played_episodes]
    if scores and max(scores) - min(scores) <= ROUNDING * max(map(_size_of_score, group.played_episodes)):
        return scores[:1] * len(scores)
    return scores


def _size_of_score(episode: Episode) -> float:
    """Rewards that cancel leave the rounding of their own size in a small sum."""
    if episode.custom_score is not None:
        return abs(episode.custom_score)
    return sum(abs(turn.reward) + abs(turn.penalty) for turn in episode.turns)


def normalize(scores: Sequence[float], method: str) -> tuple[list[float], float]:
    """The normalised scores, and the factor by which their differences were scaled. A lone score is left alone.

    >>> normalize([1, 0, 0, 0], "mean")
    ([0.75, -0.25, -0.25, -0.25], 1.0)
    """
    values = np.array(scores, dtype=float)
    if method == "identity" or len(values) < 2:
        return values.tolist(), 1.0
    if np.ptp(values) <= ROUNDING * np.abs(values).max():
        return [0.0] * len(values), float(method == "mean")
    scale = 1.0 if method == "mean" else 1 / (float(values.std(ddof=1)) + EPSILON)
    values = (values - values.mean()) * scale
    return (values.clip(-1, 3) if method == "asym_clip" else values).tolist(), scale


def assign_rewards(groups: Sequence[Group], normalization: RewardNormalizationConfig, per_turn: bool) -> None:
    """Set `Turn.train_reward` so that each episode's turns add up to its normalised score.

    The last turn gets it all, or with `per_turn` whatever is left when the other turns have been paid their own.
    """
    pools: dict[object, list[Group]] = {}
    for group in groups:
        pool = {"state": group.id, "inductive": group.tag, "batch": None}[normalization.grouping]
        pools.setdefault(pool, []).append(group)
    for pooled in pools.values():
        episodes = [episode for group in pooled for episode in group.played_episodes]
        totals, scale = normalize([score for group in pooled for score in tied_scores(group)], normalization.method)
        for episode, total in zip(episodes, totals, strict=True):
            *earlier, last = episode.turns
            for turn in earlier:
                paid_here = per_turn and episode.custom_score is None
                turn.train_reward = (turn.reward + turn.penalty) * scale if paid_here else 0.0
            last.train_reward = total - sum(turn.train_reward for turn in earlier)
