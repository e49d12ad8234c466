"""Monte Carlo: the turn's discounted reward to go, with no baseline."""

from ragen.algo.batch import Advantages, Batch
from ragen.algo.registry import Needs
from ragen.algo.returns import rewards_to_go
from ragen.settings.schema import Config

NEEDS = Needs()


def estimate(batch: Batch, config: Config) -> Advantages:
    returns = rewards_to_go(batch, config.algorithm.high_level_gamma)[batch.turn]
    return Advantages(returns, returns)
