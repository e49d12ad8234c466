"""A network and its optimiser. It minimises whatever loss it is handed."""

import math
from collections import defaultdict

import torch

from ragen.algo.losses import Loss, Targets
from ragen.model.networks import Network
from ragen.model.packing import Pack
from ragen.settings.schema.models import FsdpConfig, LearnerConfig
from ragen.workers.messages import StepReport
from ragen.workers.sharding import Rank


class Learner:
    def __init__(self, network: Network, config: LearnerConfig, fsdp: FsdpConfig, rank: Rank) -> None:
        self.network = network
        self._rank = rank
        self._grad_clip = config.grad_clip
        self._offloads_optimizer = fsdp.optimizer_offload and not fsdp.param_offload  # the latter includes the former
        self.trained = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
        self._parameters = list(self.trained.values())
        optim = config.optim
        self.optimizer = torch.optim.AdamW(
            self._parameters, optim.lr, (optim.betas[0], optim.betas[1]), weight_decay=optim.weight_decay, fused=True
        )

    def step(self, passes: list[tuple[Pack, Targets]], loss_function: Loss) -> StepReport:
        """One optimiser step on this rank's share of a mini-batch. A gradient that is not finite changes nothing."""
        totals: defaultdict[str, float] = defaultdict(float)
        outputs, weight = [], 0.0
        for pack, targets in passes:
            targets = targets.to(self._rank.device)
            output = self.network(pack)
            losses, stats = loss_function(output, targets)
            # FSDP averages over ranks, but the weights already make this a share of the whole mini-batch's mean.
            ((losses * targets.weights).sum() * self._rank.count).backward()
            for name, values in stats.items():
                totals[name] += float((values.detach() * targets.weights).sum())
            weight += float(targets.weights.sum())
            outputs.append(output[0].detach().cpu())
        grad_norm = float(self._rank.whole(torch.nn.utils.clip_grad_norm_(self._parameters, self._grad_clip)))
        if math.isfinite(grad_norm):
            self._move_optimizer(self._rank.device)
            self.optimizer.step()
            self._move_optimizer(torch.device("cpu"))
        self.optimizer.zero_grad()
        return StepReport(dict(totals), weight, grad_norm, outputs)

    def _move_optimizer(self, device: torch.device) -> None:
        if self._offloads_optimizer:
            for state in self.optimizer.state.values():
                state.update({name: state[name].to(device) for name in ("exp_avg", "exp_avg_sq")})
