"""An advantage estimator and a loss of your own. own_algorithm.yaml trains with both."""

import torch
from torch import Tensor

from ragen.algo.batch import Batch
from ragen.algo.losses import Targets
from ragen.settings.schema import Config


def rank_credit(batch: Batch, config: Config) -> Tensor:
    """The share of its group that an episode beats, less the share that beats it. The rewards' scale plays no part."""
    scores, group = batch.scores(), batch.group_of_episode
    peers = group[:, None] == group
    wins = (torch.sign(scores[:, None] - scores) * peers).sum(1) / peers.sum(1)
    return wins[batch.episode]  # from one value for each episode to one for each token


def lenient_loss(logprobs: Tensor, targets: Targets, config: Config) -> Tensor:
    """The policy gradient, with bad actions pushed down less than good ones are pushed up."""
    weight = torch.where(targets.advantages < 0, config.algorithm.options["blame"], 1.0)
    return -weight * targets.advantages * (logprobs - targets.old_logprobs).exp()
