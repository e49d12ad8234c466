"""Generalised advantage estimation over an episode's sampled tokens, stepping across its observations."""

import torch
from torch import Tensor

from ragen.algo.batch import Advantages, Batch, is_last, sum_by
from ragen.algo.registry import Needs
from ragen.algo.returns import discount, whiten
from ragen.settings.schema import Config

NEEDS = Needs(critic=True, token_discount=True)


def estimate(batch: Batch, config: Config) -> Advantages:
    assert batch.values is not None
    earned, penalty = (_gae_of_tokens(part, config) for part in batch.split_penalty())
    return Advantages(whiten(batch, earned, penalty), earned + penalty + batch.values)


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
