"""Losses. Each gives one value per token; the token weights, fixed for a whole mini-batch, do the averaging.

A pass therefore contributes a plain sum, and how a mini-batch is cut into passes or ranks cannot change its gradient.
A pass holds whole turns, but may hold only some of an episode's.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ragen.algo.batch import sum_by
from ragen.settings.schema import Config

Stats = dict[str, Tensor]
"""Per-token values to log. They are averaged over the mini-batch."""
NOTHING = torch.empty(0)


@dataclass(frozen=True)
class Targets:
    """What a loss knows about each token besides the model's output. What a step has no use for is empty."""

    weights: Tensor
    advantages: Tensor
    returns: Tensor
    turn: Tensor
    """A number that the tokens of one turn share."""
    sampler_logprobs: Tensor
    old_logprobs: Tensor = NOTHING
    """The trainer's, from before this batch's first optimiser step."""
    ref_logprobs: Tensor = NOTHING
    old_values: Tensor = NOTHING
    taught: Tensor = NOTHING
    """True at the tokens of a supervised lesson, which no policy loss sees."""

    def select(self, tokens: Tensor) -> "Targets":
        return Targets(**{name: tensor[tokens] if len(tensor) else tensor for name, tensor in vars(self).items()})

    def to(self, device: torch.device) -> "Targets":
        """Empty tensors move too: those of a padding pack still meet the model's output."""
        return Targets(**{name: tensor.to(device, non_blocking=True) for name, tensor in vars(self).items()})


Loss = Callable[[Any, Targets], tuple[Tensor, Stats]]
"""From a network's output and the targets to a loss for each token."""


def ppo(logprobs: Tensor, targets: Targets, config: Config) -> tuple[Tensor, Stats]:
    """The clipped surrogate, with separate bounds below and above, and a cap on the loss of a bad action."""
    loss, stats = _clipped(_ratio(logprobs - targets.old_logprobs), targets.advantages, config)
    cap = -targets.advantages * config.actor_rollout_ref.actor.clip_ratio_c
    capped = (targets.advantages < 0) & (loss > cap)
    return torch.where(capped, cap, loss), stats | {"pg_clipfrac_lower": capped}


def gspo(logprobs: Tensor, targets: Targets, config: Config) -> tuple[Tensor, Stats]:
    """The clipped surrogate, with the geometric mean of a turn's ratios as the ratio of each of its tokens."""
    total, length = _over_turn(logprobs.detach() - targets.old_logprobs, targets.turn)
    # The gradient goes through each token alone, so that tokens can differ in advantage.
    return _clipped(_ratio(total / length + (logprobs - logprobs.detach())), targets.advantages, config)


def cispo(logprobs: Tensor, targets: Targets, config: Config) -> tuple[Tensor, Stats]:
    """REINFORCE with a clipped importance weight for each token. Clipping never stops a token's gradient."""
    ratio = _ratio(logprobs.detach() - targets.old_logprobs)
    weight = _clip(ratio, config)
    return -weight * targets.advantages * logprobs, {"pg_clipfrac": weight != ratio}


def reinforce(logprobs: Tensor, targets: Targets, config: Config) -> tuple[Tensor, Stats]:
    """The policy gradient, with the turn's importance weight once the policy has moved."""
    total, _ = _over_turn(logprobs.detach() - targets.old_logprobs, targets.turn)
    return -_ratio(total) * targets.advantages * logprobs, {}


def sft(logprobs: Tensor, targets: Targets, config: Config) -> tuple[Tensor, Stats]:
    """Cross-entropy on the tokens with a positive advantage. Demonstrations have one everywhere."""
    return -logprobs * (targets.advantages > 0), {}


POLICY_LOSSES: dict[str, Callable[[Tensor, Targets, Config], tuple[Tensor, Stats]]] = {
    function.__name__: function for function in (ppo, gspo, cispo, reinforce, sft)
}


def _ratio(log_ratio: Tensor) -> Tensor:
    return log_ratio.clamp(-20, 20).exp()


def _clip(ratio: Tensor, config: Config) -> Tensor:
    actor = config.actor_rollout_ref.actor
    return ratio.clamp(1 - actor.clip_ratio_low, 1 + actor.clip_ratio_high)


def _clipped(ratio: Tensor, advantages: Tensor, config: Config) -> tuple[Tensor, Stats]:
    plain, clipped = -advantages * ratio, -advantages * _clip(ratio, config)
    return torch.maximum(plain, clipped), {"pg_clipfrac": clipped > plain}


def _over_turn(values: Tensor, turn: Tensor) -> tuple[Tensor, Tensor]:
    """For each token, the sum of `values` over its turn, and that turn's length."""
    index = torch.searchsorted(turn.sort().values, turn)  # `unique` would wait for the device to learn its size
    return sum_by(values, index, len(turn))[index], sum_by(torch.ones_like(values), index, len(turn))[index]
