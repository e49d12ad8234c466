"""RLOO: the return's distance from the mean of the rest of its group."""

from ragen.algo.batch import Advantages, Batch
from ragen.algo.registry import Needs
from ragen.algo.returns import compare_in_group
from ragen.settings.schema import Config

NEEDS = Needs(groups=True)


def estimate(batch: Batch, config: Config) -> Advantages:
    peers, index = compare_in_group(batch, config.agent_proxy.use_turn_scores)
    return Advantages((peers.centred * peers.size / (peers.size - 1).clamp(min=1))[index], peers.returns[index])
