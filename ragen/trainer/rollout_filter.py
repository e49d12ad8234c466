"""The rollout filter: trains on the groups that have the most to teach."""

from collections.abc import Callable, Sequence
from statistics import fmean

import numpy as np

from ragen.rollout import Group
from ragen.settings.schema import Config

PerEpisode = list[list[float]]
"""For each group, a number for each of its episodes."""


def filter_groups(
    groups: Sequence[Group], config: Config, entropies: Callable[[Sequence[Group]], PerEpisode]
) -> tuple[list[Group], dict[str, float]]:
    """The groups to keep, in their order, and the statistics of all groups and of those.

    Groups are ranked on raw returns, since normalising makes every group's spread look alike. Ties keep the earlier
    group. `entropies` costs a pass over the whole batch, and is called only when the ranking needs it.
    """
    rollout = config.actor_rollout_ref.rollout
    groups = [group for group in groups if group.played_episodes]
    samples = {"reward": [[episode.score for episode in group.played_episodes] for group in groups]}
    chosen = list(range(len(groups)))
    if config.groups_kept < len(groups):
        quantity, _, spread = rollout.rollout_filter_metric.partition("_")
        if quantity == "entropy":
            samples["entropy"] = entropies(groups)
        merit = [round((_std if spread else fmean)(values), 9) for values in samples[quantity]]
        ranked = sorted(chosen, key=merit.__getitem__, reverse=rollout.rollout_filter_type == "largest")
        chosen = sorted(ranked[: config.groups_kept])
    metrics = {}
    for quantity, by_group in samples.items():
        for name, statistic in (("std", _std), ("max", max), ("mean", fmean)):
            values = [statistic(values) for values in by_group]
            for label in (f"{quantity}_{name}", *([name] if quantity == "reward" else [])):
                metrics[f"rollout/in_group_{label}"] = fmean(values)
                metrics[f"rollout/chosen_in_group_{label}"] = fmean(values[index] for index in chosen)
    return [groups[index] for index in chosen], metrics


def _std(values: list[float]) -> float:
    return float(np.std(values, ddof=1)) if len(values) > 1 else 0.0
