"""Supervised tokens that share an optimiser step with the policy's own, as LaTRO's gold answers do."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from ragen.algo.losses import Loss, Stats, Targets
from ragen.rollout import Turn

ANSWER_LOSS = "answer_loss"


class Lesson(NamedTuple):
    turn: Turn
    """Its sampled tokens are the ones to teach."""
    strength: float
    """What each of them weighs beside a token of the episode that the lesson belongs to."""


Lessons = Mapping[int, Lesson]
"""By the `id` of the turn that each goes with."""


def append_taught(targets: Targets, weights: Tensor) -> Targets:
    """`targets`, then a taught token for each of `weights`."""
    padded = {
        name: torch.cat([values, values.new_zeros(len(weights))])
        for name, values in vars(targets).items()
        if len(values)
    }
    taught = torch.arange(len(targets.weights) + len(weights)) >= len(targets.weights)
    return replace(Targets(**padded), weights=torch.cat([targets.weights, weights]), taught=taught)


def with_lessons(loss: Loss, output: tuple[Tensor, ...], targets: Targets) -> tuple[Tensor, Stats]:
    """Cross-entropy on the taught tokens, and on the others `loss`, which sees only those."""
    own = ~targets.taught
    own_loss, stats = loss(tuple(part[own] for part in output), targets.select(own))

    def spread(values: Tensor) -> Tensor:
        return values.new_zeros(len(own)).masked_scatter(own, values)

    cross_entropy = -output[0] * targets.taught
    stats = {name: spread(values) for name, values in stats.items()} | {ANSWER_LOSS: cross_entropy}
    return spread(own_loss) + cross_entropy, stats


def separate_means(stats: Mapping[str, float], targets: Targets) -> dict[str, float]:
    """The means of `with_lessons`' statistics over all tokens, each as the mean over its own kind."""
    share = float(targets.weights[targets.taught].sum() / targets.weights.sum())
    return {name: mean / (share if name == ANSWER_LOSS else 1 - share) for name, mean in stats.items()}
