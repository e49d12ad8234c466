"""What advantage estimators are made of: discounting, comparing with peers, whitening.

Dividing by a spread makes whatever differs full size. So returns that differ only by rounding count as equal, and the
KL penalty never takes part in a spread: its effect stays in proportion to its weight.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ragen.algo.batch import Batch, is_last
from ragen.algo.rewards import EPSILON


class Comparison(NamedTuple):
    """How each return stands among its peers'. A return with no peers is centred to 0."""

    returns: Tensor
    earned: Tensor
    """Its distance from their mean, without the KL penalty."""
    penalty: Tensor
    """Its KL penalty's distance from the mean of theirs."""
    std: Tensor
    """The sample standard deviation of `earned`."""
    size: Tensor

    @property
    def centred(self) -> Tensor:
        return self.earned + self.penalty

    def take(self, index: Tensor) -> "Comparison":
        return Comparison(*(part[index] for part in self))

    def standardised(self) -> Tensor:
        return self.earned / (self.std + EPSILON) + self.penalty


def compare_in_group(batch: Batch, per_turn: bool) -> tuple[Comparison, Tensor]:
    """Compare episodes by their scores, or with `per_turn` the n-th turns of a group by their rewards to go.

    Also returns, for each token, the index of its episode or turn in the comparison.
    """
    if not per_turn:
        return compare(batch, Batch.scores, batch.group_of_episode, batch.rounding()), batch.episode
    owner = batch.episode_of_turn
    number = torch.arange(len(owner)) - torch.searchsorted(owner, owner)
    width = int(number.max()) + 1
    cells = owner * width + number

    def table(part: Batch) -> Tensor:  # an episode that has ended stays among the peers, with nothing to go
        return torch.zeros(len(part.episodes) * width).index_copy(0, cells, rewards_to_go(part, 1.0))

    peers = (batch.group_of_episode[:, None] * width + torch.arange(width)).flatten()
    return compare(batch, table, peers, batch.rounding().repeat_interleave(width)).take(cells), batch.turn


def rewards_to_go(batch: Batch, factor: float) -> Tensor:
    """[turn], its reward and those of the episode's later turns, discounted by `factor` a turn."""
    return discount(batch.rewards_by_turn(), is_last(batch.episode_of_turn), factor)


def compare(batch: Batch, returns_of: Callable[[Batch], Tensor], peers: Tensor, rounding: Tensor) -> Comparison:
    """Centre the batch's returns among those with the same index in `peers`. `rounding` may have moved each."""
    earned, penalty = (returns_of(part).double() for part in batch.split_penalty())
    count = torch.bincount(peers)[peers]

    def among_peers(values: Tensor, reduction: str) -> Tensor:
        empty = values.new_zeros(int(peers.max()) + 1)
        return empty.scatter_reduce(0, peers, values, reduction, include_self=False)[peers]

    is_flat = among_peers(earned, "amax") - among_peers(earned, "amin") <= among_peers(rounding, "amax")
    centred = (earned - among_peers(earned, "sum") / count).masked_fill(is_flat, 0)
    std = (among_peers(centred.square(), "sum") / (count - 1).clamp(min=1)).sqrt()
    centred_penalty = penalty - among_peers(penalty, "sum") / count
    return Comparison((earned + penalty).float(), centred.float(), centred_penalty.float(), std.float(), count)


def discount(values: Tensor, ends: Tensor, factor: float) -> Tensor:
    """Each value plus `factor` times the next one's result, starting afresh after each of `ends`."""
    sums, running = [], 0.0
    for value, end in zip(reversed(values.tolist()), reversed(ends.tolist()), strict=True):
        running = value if end else value + factor * running
        sums.append(running)
    return torch.tensor(sums[::-1])


def whiten(batch: Batch, earned: Tensor, penalty: Tensor, is_centred: bool = False) -> Tensor:
    """[token], the sum of an advantage's two parts, centred over the batch, in standard deviations of `earned`.

    Where all episodes earned the same, that deviation is no measure of a reward, and the penalty is left undivided.
    With `is_centred`, `compare` has taken the rounding out of `earned` already.
    """
    if len(earned) < 2:
        return torch.zeros_like(earned)
    rounding = batch.rounding().max()
    centred, centred_penalty = (part.double() - part.double().mean() for part in (earned, penalty))
    if _range(earned) <= (0 if is_centred else rounding):
        return centred_penalty.float()
    scale = torch.rsqrt(centred.var() + 1e-8)
    scores_differ = _range(batch.split_penalty()[0].scores()) > rounding
    return (centred * scale + centred_penalty * (scale if scores_differ else 1)).float()


def _range(values: Tensor) -> Tensor:
    return values.max() - values.min()
