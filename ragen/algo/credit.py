"""Credit functions: from a batch's rewards to an advantage for each sampled token."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ragen.algo.batch import Batch, is_last, sum_by
from ragen.algo.returns import compare, compare_in_group, discount, rewards_to_go, whiten
from ragen.settings.schema import Config


class Credit(NamedTuple):
    advantages: Tensor
    returns: Tensor
    """The critic's targets, where there is a critic."""


def gae(batch: Batch, config: Config) -> Credit:
    """Generalised advantage estimation over an episode's sampled tokens, stepping across its observations."""
    assert batch.values is not None
    earned, penalty = (_gae_of_tokens(part, config) for part in batch.split_penalty())
    return Credit(whiten(batch, earned, penalty), earned + penalty + batch.values)


def grpo(batch: Batch, config: Config) -> Credit:
    """The return's distance from its group's mean, in standard deviations."""
    peers, unit = compare_in_group(batch, config.agent_proxy.use_turn_scores)
    advantages = (peers.standardised() if config.algorithm.norm_adv_by_std_in_grpo else peers.centred)[unit]
    if config.grpo_advantage_length_weight:
        lengths = batch.lengths().float()
        advantages = advantages / (lengths / lengths.mean())[batch.episode]
    return Credit(advantages, peers.returns[unit])


def dr_grpo(batch: Batch, config: Config) -> Credit:
    """The return's distance from its group's mean."""
    peers, unit = compare_in_group(batch, config.agent_proxy.use_turn_scores)
    return Credit(peers.centred[unit], peers.returns[unit])


def rloo(batch: Batch, config: Config) -> Credit:
    """The return's distance from the mean of the rest of its group."""
    peers, unit = compare_in_group(batch, config.agent_proxy.use_turn_scores)
    return Credit((peers.centred * peers.size / (peers.size - 1).clamp(min=1))[unit], peers.returns[unit])


def hybrid(batch: Batch, config: Config) -> Credit:
    """ScaleRL's: the return's distance from its group's mean, in standard deviations of all such distances."""
    peers, unit = compare_in_group(batch, config.agent_proxy.use_turn_scores)
    std = peers.earned.std(correction=0)
    return Credit(peers.centred[unit] / (std + 1e-8 if std else 1), peers.returns[unit])


def reinforce_plus_plus(batch: Batch, config: Config) -> Credit:
    """The discounted reward to go, whitened over the batch."""
    ends, gamma = is_last(batch.episode), config.algorithm.gamma
    earned, penalty = (discount(part.rewards(), ends, gamma) for part in batch.split_penalty())
    return Credit(whiten(batch, earned, penalty), earned + penalty)


def reinforce_plus_plus_baseline(batch: Batch, config: Config) -> Credit:
    """The return's distance from its group's mean, whitened over the batch."""
    peers, unit = compare_in_group(batch, config.agent_proxy.use_turn_scores)
    return Credit(whiten(batch, peers.earned[unit], peers.penalty[unit], is_centred=True), peers.returns[unit])


def monte_carlo(batch: Batch, config: Config) -> Credit:
    """The turn's discounted reward to go, with no baseline."""
    returns = rewards_to_go(batch, config.algorithm.high_level_gamma)[batch.turn]
    return Credit(returns, returns)


def gigpo(batch: Batch, config: Config) -> Credit:
    """GRPO's advantage, plus how the turn did among the turns of its group that saw the same state."""
    algorithm = config.algorithm
    to_go = functools.partial(rewards_to_go, factor=algorithm.high_level_gamma)
    peers, unit = compare_in_group(batch, per_turn=False)
    episodes = peers.take(unit)
    steps = compare(batch, to_go, batch.states(), batch.rounding()[batch.episode_of_turn]).take(batch.turn)
    whole, step = (c.standardised() if algorithm.norm_adv_by_std_in_grpo else c.centred for c in (episodes, steps))
    return Credit(whole + algorithm.step_advantage_weight * step, steps.returns)


CREDIT_FUNCTIONS: dict[str, Callable[[Batch, Config], Credit]] = {
    function.__name__: function
    for function in (
        gae,
        grpo,
        dr_grpo,
        rloo,
        hybrid,
        reinforce_plus_plus,
        reinforce_plus_plus_baseline,
        monte_carlo,
        gigpo,
    )
}


def _gae_of_tokens(batch: Batch, config: Config) -> Tensor:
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
    return _gae(rewards, values, ends, algorithm.gamma, algorithm.lam)


def _gae(rewards: Tensor, values: Tensor, ends: Tensor, gamma: float, lam: float) -> Tensor:
    next_values = values.roll(-1).masked_fill(ends, 0.0)
    return discount(rewards + gamma * next_values - values, ends, gamma * lam)
