"""A network and its optimiser. It minimises whatever loss it is handed."""

import functools
import math
from collections import defaultdict

import torch
from torch import Tensor

from ragen.algo.losses import Loss, Targets
from ragen.model.loading import CPU
from ragen.model.networks import Network
from ragen.model.packing import Pack
from ragen.settings.schema.models import FsdpConfig, LearnerConfig
from ragen.workers.messages import StepReport
from ragen.workers.sharding import Rank, local_part

MOMENTS = ("exp_avg", "exp_avg_sq")


class Learner:
    def __init__(self, network: Network, config: LearnerConfig, fsdp: FsdpConfig, rank: Rank) -> None:
        self.network = network
        self._rank = rank
        self._grad_clip = config.grad_clip
        self.trained = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
        self._parameters = list(self.trained.values())
        self.moments_device = CPU if fsdp.optimizer_offload else self._parameters[0].device
        """Where Adam's state rests between steps."""
        optim = config.optim
        self.optimizer = torch.optim.AdamW(
            self._parameters, optim.lr, (optim.betas[0], optim.betas[1]), weight_decay=optim.weight_decay, fused=True
        )
        # Adam would make its state in the first step, in the gaps that a pass leaves, and so split up the GPU's memory.
        for weight in self._parameters:
            zeros = functools.partial(torch.zeros, local_part(weight).shape, device=self.moments_device)
            moments = {name: rank.sharded_like(weight, zeros(), self.moments_device) for name in MOMENTS}
            self.optimizer.state[weight] = {"step": torch.zeros((), device=weight.device), **moments}

    def step(self, passes: list[tuple[Pack, Targets]], loss_function: Loss) -> StepReport:
        """One optimiser step on this rank's share of a mini-batch. A gradient that is not finite changes nothing."""
        with self._rank.repeatable(self.network):
            totals, outputs = self._accumulate(passes, loss_function)
        grad_norm = float(self._rank.whole(torch.nn.utils.clip_grad_norm_(self._parameters, self._grad_clip)))
        if math.isfinite(grad_norm):
            self._apply_gradients()
        self.optimizer.zero_grad()
        stats = {name: float(torch.stack(sums).cpu().double().sum()) for name, sums in totals.items()}
        weight = sum(float(targets.weights.sum()) for _, targets in passes)
        return StepReport(stats, weight, grad_norm, [output.cpu() for output in outputs])

    def _accumulate(
        self, passes: list[tuple[Pack, Targets]], loss_function: Loss
    ) -> tuple[dict[str, list[Tensor]], list[Tensor]]:
        """Results stay on the device, so that the CPU can prepare the next pass while this one runs."""
        totals: defaultdict[str, list[Tensor]] = defaultdict(list)
        outputs = []
        for pack, targets in passes:
            targets = targets.to(self._rank.device)
            output = self.network(pack)
            losses, stats = loss_function(output, targets)
            # FSDP averages over ranks, but the weights already make this a share of the whole mini-batch's mean.
            ((losses * targets.weights).sum() * self._rank.count).backward()
            for name, values in stats.items():
                totals[name].append((values.detach() * targets.weights).sum())
            outputs.append(output[0].detach())
        return totals, outputs

    def _apply_gradients(self) -> None:
        if self.moments_device == self._parameters[0].device:
            self.optimizer.step()
            return
        # One weight at a time, so that the GPU never holds more of the state than that weight's.
        gradients = {weight: weight.grad for weight in self._parameters if weight.grad is not None}
        self.optimizer.zero_grad()
        for weight, gradient in gradients.items():
            weight.grad = gradient
            self._move_moments(weight, weight.device)
            self.optimizer.step()
            self._move_moments(weight, self.moments_device)
            weight.grad = None

    def _move_moments(self, weight: Tensor, device: torch.device) -> None:
        state = self.optimizer.state[weight]
        state.update({name: state[name].to(device) for name in MOMENTS})
