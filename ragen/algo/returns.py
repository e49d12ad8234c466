"""What credit functions are made of: discounting, comparing with peers, whitening."""

from typing import NamedTuple

import torch
from torch import Tensor

from ragen.algo.batch import Batch, is_last, sum_by
from ragen.algo.rewards import EPSILON


class Comparison(NamedTuple):
    """How each return stands among its peers'. A return with no peers is centred to 0."""

    returns: Tensor
    centred: Tensor
    std: Tensor
    size: Tensor

    def take(self, index: Tensor) -> "Comparison":
        return Comparison(*(part[index] for part in self))

    def standardised(self) -> Tensor:
        return self.centred / (self.std + EPSILON)


def compare_in_group(batch: Batch, per_turn: bool) -> tuple[Comparison, Tensor]:
    """Compare episodes by their scores, or with `per_turn` the n-th turns of a group by their rewards to go.

    Also returns, for each token, the index of its episode or turn in the comparison.
    """
    if not per_turn:
        return compare(batch.scores(), batch.group_of_episode), batch.episode
    owner = batch.episode_of_turn
    number = torch.arange(len(owner)) - torch.searchsorted(owner, owner)
    # An episode that has ended stays among the peers, with nothing to go.
    table = torch.zeros(len(batch.episodes), int(number.max()) + 1)
    table[owner, number] = rewards_to_go(batch, 1.0)
    peers = batch.group_of_episode[:, None] * table.shape[1] + torch.arange(table.shape[1])
    return compare(table.flatten(), peers.flatten()).take(owner * table.shape[1] + number), batch.turn


def rewards_to_go(batch: Batch, factor: float) -> Tensor:
    """[turn], its reward and those of the episode's later turns, discounted by `factor` a turn."""
    return discount(batch.rewards_by_turn(), is_last(batch.episode_of_turn), factor)


def compare(returns: Tensor, peers: Tensor) -> Comparison:
    """Centre `returns` among those with the same index in `peers`. `std` is the sample standard deviation."""
    size = int(peers.max()) + 1
    count = torch.bincount(peers)[peers]
    # In fp32, rounding would leave equal returns a little off their mean, and dividing by their spread magnifies that.
    centred = returns.double() - sum_by(returns.double(), peers, size)[peers] / count
    std = (sum_by(centred.square(), peers, size)[peers] / (count - 1).clamp(min=1)).sqrt()
    return Comparison(returns, centred.float(), std.float(), count)


def discount(values: Tensor, ends: Tensor, factor: float) -> Tensor:
    """Each value plus `factor` times the next one's result, starting afresh after each of `ends`."""
    sums, running = [], 0.0
    for value, end in zip(reversed(values.tolist()), reversed(ends.tolist()), strict=True):
        running = value if end else value + factor * running
        sums.append(running)
    return torch.tensor(sums[::-1])


def whiten(values: Tensor) -> Tensor:
    if len(values) < 2:
        return torch.zeros_like(values)
    centred = values.double() - values.double().mean()
    return (centred * torch.rsqrt(centred.var() + 1e-8)).float()
