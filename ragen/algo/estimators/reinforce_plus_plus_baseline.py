"""REINFORCE++ with a baseline: the return's distance from its group's mean, whitened over the batch."""

from ragen.algo.batch import Advantages, Batch
from ragen.algo.registry import Needs
from ragen.algo.returns import compare_in_group, whiten
from ragen.settings.schema import Config

NEEDS = Needs(groups=True)


def estimate(batch: Batch, config: Config) -> Advantages:
    peers, index = compare_in_group(batch, config.agent_proxy.use_turn_scores)
    return Advantages(whiten(batch, peers.earned[index], peers.penalty[index], is_centred=True), peers.returns[index])
