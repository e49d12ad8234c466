"""GiGPO: GRPO's advantage, plus how the turn did among the turns of its group that saw the same state."""

import functools

from ragen.algo.batch import Advantages, Batch
from ragen.algo.registry import Needs
from ragen.algo.returns import compare, compare_in_group, rewards_to_go
from ragen.settings.schema import Config

NEEDS = Needs(groups=True, turn_rewards=True)


def estimate(batch: Batch, config: Config) -> Advantages:
    algorithm = config.algorithm
    to_go = functools.partial(rewards_to_go, factor=algorithm.high_level_gamma)
    peers, index = compare_in_group(batch, per_turn=False)
    episodes = peers.take(index)
    steps = compare(batch, to_go, batch.states(), batch.rounding()[batch.episode_of_turn]).take(batch.turn)
    whole, step = (c.standardised() if algorithm.norm_adv_by_std_in_grpo else c.centred for c in (episodes, steps))
    return Advantages(whole + algorithm.step_advantage_weight * step, steps.returns)
