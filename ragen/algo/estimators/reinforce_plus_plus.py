"""REINFORCE++: each token's discounted reward to go, whitened over the batch."""

from ragen.algo.batch import Advantages, Batch, is_last
from ragen.algo.registry import Needs
from ragen.algo.returns import discount, whiten
from ragen.settings.schema import Config

NEEDS = Needs(token_discount=True)


def estimate(batch: Batch, config: Config) -> Advantages:
    ends, gamma = is_last(batch.episode), config.algorithm.gamma
    earned, penalty = (discount(part.rewards(), ends, gamma) for part in batch.split_penalty())
    return Advantages(whiten(batch, earned, penalty), earned + penalty)
