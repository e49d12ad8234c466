"""An auxiliary SFT loss: supervised tokens that join the policy's own in one optimiser step, and in one prefix tree."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from ragen.algo.losses import Loss, Stats, Targets
from ragen.rollout import Turn

METRIC = "answer_loss"


class SftExample(NamedTuple):
    turn: Turn
    """Its sampled tokens are the supervised ones."""
    weight: float
    """What each of them weighs, relative to a token of the turn that the example goes with."""


SftExamples = Mapping[int, SftExample]
"""By the `id` of the turn that each goes with. An example is in the same mini-batch as that turn."""
OptimiserStep = Callable[[Loss, Sequence[Turn], Targets], tuple[dict[str, float], Tensor]]


def update_with_auxiliary_sft(
    update: OptimiserStep, loss: Loss, turns: Sequence[Turn], targets: Targets, examples: SftExamples
) -> tuple[dict[str, float], Tensor]:
    """`update(loss, turns, targets)`, with the SFT examples of those turns added, if they have any."""
    by_turn = targets.weights.split([turn.num_sampled for turn in turns]) if examples else ()
    pairs = zip(turns, by_turn, strict=False)
    due = [(examples[id(turn)], own[0]) for turn, own in pairs if id(turn) in examples and len(own)]
    if not due:
        return update(loss, turns, targets)
    weights = torch.cat([(weight * example.weight).expand(example.turn.num_sampled) for example, weight in due])
    turns, targets = [*turns, *(example.turn for example, _ in due)], append_sft_tokens(targets, weights)
    report, outputs = update(functools.partial(with_sft_loss, loss), turns, targets)
    return separate_means(report, targets) | {"grad_norm": report["grad_norm"]}, outputs[~targets.sft_mask]


def append_sft_tokens(targets: Targets, weights: Tensor) -> Targets:
    """`targets`, followed by one supervised token for each of `weights`."""
    padded = {
        name: torch.cat([values, values.new_zeros(len(weights))])
        for name, values in vars(targets).items()
        if len(values)
    }
    sft_mask = torch.arange(len(targets.weights) + len(weights)) >= len(targets.weights)
    return replace(Targets(**padded), weights=torch.cat([targets.weights, weights]), sft_mask=sft_mask)


def with_sft_loss(loss: Loss, output: tuple[Tensor, ...], targets: Targets) -> tuple[Tensor, Stats]:
    """Cross-entropy on the supervised tokens, and on the others `loss`, which sees only those."""
    own = ~targets.sft_mask
    own_loss, stats = loss(tuple(part[own] for part in output), targets.select(own))

    def spread(values: Tensor) -> Tensor:
        return values.new_zeros(len(own)).masked_scatter(own, values)

    cross_entropy = -output[0] * targets.sft_mask
    stats = {name: spread(values) for name, values in stats.items()} | {METRIC: cross_entropy}
    return spread(own_loss) + cross_entropy, stats


def separate_means(stats: Mapping[str, float], targets: Targets) -> dict[str, float]:
    """The workers average each statistic over all tokens. This makes it the mean over the tokens that it is about."""
    share = float(targets.weights[targets.sft_mask].sum() / targets.weights.sum())
    return {name: mean / (share if name == METRIC else 1 - share) for name, mean in stats.items()}
