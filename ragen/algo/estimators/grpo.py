"""GRPO: each token of an episode has the advantage (score - the group's mean) / (the group's sample std + epsilon).

A KL penalty in the reward is centred too, but not divided.
"""

from ragen.algo.batch import Advantages, Batch
from ragen.algo.registry import Needs
from ragen.algo.returns import compare_in_group
from ragen.settings.schema import Config

NEEDS = Needs(groups=True)


def estimate(batch: Batch, config: Config) -> Advantages:
    peers, index = compare_in_group(batch, config.agent_proxy.use_turn_scores)  # `index`: each token's episode or turn
    advantages = (peers.standardised() if config.algorithm.norm_adv_by_std_in_grpo else peers.centred)[index]
    if config.grpo_advantage_length_weight:
        lengths = batch.lengths().float()
        advantages = advantages / (lengths / lengths.mean())[batch.episode]
    return Advantages(advantages, peers.returns[index])
