"""Losses. Each gives one value per token; the token weights, fixed for a whole mini-batch, do the averaging.

A pass therefore contributes a plain sum, and how a mini-batch is cut into passes or ranks cannot change its gradient.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ragen.algo.kl import estimate_kl
from ragen.settings.schema import ActorConfig, CriticConfig

Stats = dict[str, Tensor]
"""Per-token values to log. They are averaged with the token weights."""


@dataclass(frozen=True)
class Targets:
    """What a loss knows about each token besides the model's output."""

    weights: Tensor
    advantages: Tensor
    returns: Tensor
    old_logprobs: Tensor | None = None
    """None when no optimiser step lies between sampling and this pass."""
    ref_logprobs: Tensor | None = None
    old_values: Tensor | None = None

    def select(self, tokens: Tensor) -> "Targets":
        return self._map(lambda tensor: tensor[tokens])

    def to(self, device: torch.device) -> "Targets":
        return self._map(lambda tensor: tensor.to(device))

    def _map(self, change: Callable[[Tensor], Tensor]) -> "Targets":
        return Targets(**{name: change(tensor) for name, tensor in vars(self).items() if tensor is not None})


Loss = Callable[[Any, Targets], tuple[Tensor, Stats]]
"""From a network's output and the targets to a loss for each token."""


def token_weights(episode: Tensor, mode: str) -> Tensor:
    """The weight of each token of a mini-batch, given the episode that it belongs to."""
    _, index, lengths = episode.unique(return_inverse=True, return_counts=True)
    divisors = {
        "token-mean": torch.full_like(episode, len(episode)),
        "seq-mean-token-mean": lengths[index] * len(lengths),
        "seq-mean-token-sum": torch.full_like(episode, len(lengths)),
    }
    return 1 / divisors[mode]


def ppo_clip(logprobs: Tensor, old_logprobs: Tensor, advantages: Tensor, config: ActorConfig) -> tuple[Tensor, Stats]:
    """PPO's clipped surrogate, with separate bounds below and above, and a cap on the loss of a bad action."""
    log_ratio = (logprobs - old_logprobs).clamp(-20, 20)
    ratio = log_ratio.exp()
    plain = -advantages * ratio
    clipped = torch.maximum(plain, -advantages * ratio.clamp(1 - config.clip_ratio_low, 1 + config.clip_ratio_high))
    cap = -advantages * config.clip_ratio_c
    capped = (advantages < 0) & (clipped > cap)
    loss = torch.where(capped, cap, clipped)
    return loss, {"pg_loss": loss, "pg_clipfrac": clipped > plain, "pg_clipfrac_lower": capped, "ppo_kl": -log_ratio}


def actor_loss(config: ActorConfig, output: tuple[Tensor, Tensor], targets: Targets) -> tuple[Tensor, Stats]:
    logprobs, entropy = output
    old_logprobs = logprobs.detach() if targets.old_logprobs is None else targets.old_logprobs
    loss, stats = ppo_clip(logprobs, old_logprobs, targets.advantages, config)
    stats["entropy"] = entropy
    loss = loss - config.entropy_coeff * entropy
    if config.use_kl_loss:
        assert targets.ref_logprobs is not None
        stats["kl_loss"] = estimate_kl(logprobs, targets.ref_logprobs, config.kl_loss_type)
        loss = loss + config.kl_loss_coef * stats["kl_loss"]
    return loss, stats


def critic_loss(config: CriticConfig, output: tuple[Tensor], targets: Targets) -> tuple[Tensor, Stats]:
    """Half the squared error, or that of the value clipped to near its old one, whichever is larger."""
    [values], old, reach = output, targets.old_values, config.cliprange_value
    assert old is not None
    plain = (values - targets.returns).square()
    clipped = (values.clamp(old - reach, old + reach) - targets.returns).square()
    loss = torch.maximum(plain, clipped) / 2
    return loss, {"vf_loss": loss, "vf_clipfrac": clipped > plain, "vpred_mean": values}
