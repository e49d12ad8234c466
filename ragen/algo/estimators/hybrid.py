"""ScaleRL's estimator: the return's distance from its group's mean, in standard deviations of all such distances."""

from ragen.algo.batch import Advantages, Batch
from ragen.algo.registry import Needs
from ragen.algo.returns import compare_in_group
from ragen.settings.schema import Config

NEEDS = Needs(groups=True)


def estimate(batch: Batch, config: Config) -> Advantages:
    peers, index = compare_in_group(batch, config.agent_proxy.use_turn_scores)
    std = peers.earned.std(correction=0)
    return Advantages(peers.centred[index] / (std + 1e-8 if std else 1), peers.returns[index])
