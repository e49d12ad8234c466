"""Credit functions: from a batch's rewards to an advantage for each sampled token."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ragen.algo.batch import Batch, is_last, sum_by
from ragen.algo.rewards import EPSILON
from ragen.settings.schema import Config


class Credit(NamedTuple):
    advantages: Tensor
    returns: Tensor
    """The critic's targets, where there is a critic."""


def gae(batch: Batch, config: Config) -> Credit:
    """Generalised advantage estimation over an episode's sampled tokens, stepping across its observations."""
    algorithm, rewards, values = config.algorithm, batch.rewards(), batch.values
    assert values is not None
    ends = is_last(batch.episode)
    if algorithm.bi_level_gae:
        # GAE over the turns' last tokens gives each turn a target, which its own tokens then work towards.
        turn_ends = is_last(batch.turn)
        by_turn = sum_by(rewards, batch.turn, len(batch.turns))[batch.turn[turn_ends]]
        gains = _gae(by_turn, values[turn_ends], ends[turn_ends], algorithm.high_level_gamma, algorithm.lam)
        rewards = torch.zeros_like(rewards).masked_scatter(turn_ends, gains + values[turn_ends])
        ends = turn_ends
    advantages = _gae(rewards, values, ends, algorithm.gamma, algorithm.lam)
    return Credit(whiten(advantages), advantages + values)


def grpo(batch: Batch, config: Config) -> Credit:
    """The return's distance from its group's mean, in standard deviations."""
    peers = compare_in_group(batch, config.agent_proxy.use_turn_scores)
    advantages = peers.centred / (peers.std + EPSILON) if config.algorithm.norm_adv_by_std_in_grpo else peers.centred
    if config.grpo_advantage_length_weight:
        lengths = batch.lengths().float()
        advantages = advantages / (lengths / lengths.mean())[batch.episode]
    return Credit(advantages, peers.returns)


def rloo(batch: Batch, config: Config) -> Credit:
    """The return's distance from the mean of the rest of its group."""
    peers = compare_in_group(batch, config.agent_proxy.use_turn_scores)
    return Credit(peers.centred * peers.size / (peers.size - 1).clamp(min=1), peers.returns)


def reinforce_plus_plus(batch: Batch, config: Config) -> Credit:
    """The discounted reward to go, whitened over the batch."""
    returns = discount(batch.rewards(), is_last(batch.episode), config.algorithm.gamma)
    return Credit(whiten(returns), returns)


def reinforce_plus_plus_baseline(batch: Batch, config: Config) -> Credit:
    """The return's distance from its group's mean, whitened over the batch."""
    peers = compare_in_group(batch, config.agent_proxy.use_turn_scores)
    return Credit(whiten(peers.centred), peers.returns)


CREDIT_FUNCTIONS: dict[str, Callable[[Batch, Config], Credit]] = {
    function.__name__: function for function in (gae, grpo, rloo, reinforce_plus_plus, reinforce_plus_plus_baseline)
}


class Comparison(NamedTuple):
    """For each token, how its return stands among its peers'. A return with no peers is centred to 0."""

    returns: Tensor
    centred: Tensor
    std: Tensor
    size: Tensor


def compare_in_group(batch: Batch, per_turn: bool) -> Comparison:
    """Compare episodes by their scores, or with `per_turn` the n-th turns of a group by their rewards to go."""
    if not per_turn:
        return Comparison(*(part[batch.episode] for part in compare(batch.scores(), batch.group_of_episode)))
    owner = batch.episode_of_turn
    number = torch.arange(len(owner)) - torch.searchsorted(owner, owner)
    # An episode that has ended stays in the comparison, with nothing to go.
    table = torch.zeros(len(batch.episodes), int(number.max()) + 1)
    table[owner, number] = discount(batch.rewards_by_turn(), is_last(owner), 1.0)
    peers = batch.group_of_episode[:, None] * table.shape[1] + torch.arange(table.shape[1])
    cell = (owner * table.shape[1] + number)[batch.turn]
    return Comparison(*(part[cell] for part in compare(table.flatten(), peers.flatten())))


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


def _gae(rewards: Tensor, values: Tensor, ends: Tensor, gamma: float, lam: float) -> Tensor:
    next_values = values.roll(-1).masked_fill(ends, 0.0)
    return discount(rewards + gamma * next_values - values, ends, gamma * lam)
