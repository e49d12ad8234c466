"""Losses. Each gives one value per token; the token weights, fixed for a whole mini-batch, do the averaging.

A pass, which is one micro-batch forward and backward, therefore contributes a plain sum. How a mini-batch is cut into
passes or ranks cannot change its gradient. A pass holds whole turns, but may hold only some of an episode's.
"""

import functools
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ragen.algo.batch import sum_by
from ragen.algo.kl import estimate_kl
from ragen.algo.user_functions import call_loss
from ragen.settings.schema import Config

Stats = dict[str, Tensor]
"""Per-token values to log. They are averaged over the mini-batch."""
NOTHING = torch.empty(0)


@dataclass(frozen=True)
class Targets:
    """What a loss knows about each token besides the model's output. What a step has no use for is empty."""

    weights: Tensor
    advantages: Tensor
    """What the advantage estimator gave the token."""
    returns: Tensor
    """The critic's target for the token."""
    turn: Tensor
    """A number that the tokens of one turn share."""
    sampler_logprobs: Tensor
    """The log-prob that the engine reported when it sampled the token."""
    old_logprobs: Tensor = NOTHING
    """The trainer's log-prob, from before this batch's first optimiser step."""
    ref_logprobs: Tensor = NOTHING
    """The reference model's log-prob, where there is a KL term."""
    old_values: Tensor = NOTHING
    sft_mask: Tensor = NOTHING
    """True at the tokens of an auxiliary SFT loss, which the policy loss does not see."""

    def select(self, tokens: Tensor) -> "Targets":
        return Targets(**{name: tensor[tokens] if len(tensor) else tensor for name, tensor in vars(self).items()})

    def to(self, device: torch.device) -> "Targets":
        """Empty tensors move too: those of a padding pack still meet the model's output."""
        return Targets(**{name: tensor.to(device, non_blocking=True) for name, tensor in vars(self).items()})


Loss = Callable[[Any, Targets], tuple[Tensor, Stats]]
"""From a network's output and the targets to a loss for each token."""


POLICY_LOSSES = {
    "ppo": "ragen.algo.losses:ppo",
    "gspo": "ragen.algo.losses:gspo",
    "cispo": "ragen.algo.losses:cispo",
    "reinforce": "ragen.algo.losses:reinforce",
    "sft": "ragen.algo.losses:sft",
}
"""The choices of `algorithm.policy_loss`. Each names its function, which may be in a module of its own."""
CAP_UNDER_LAG = 2.0
"""Stands in for a null `tis_imp_ratio_cap` with `trainer.max_lag`: without a weight, stale turns bias the gradient."""


def actor_loss(config: Config, output: tuple[Tensor, Tensor], targets: Targets) -> tuple[Tensor, Stats]:
    """The policy loss, corrected for the sampler, with the entropy bonus and the KL term.

    This is decoupled PPO. The loss clips pi / pi_old, so lag uses up none of that range. With lag or a cap, it is then
    multiplied by the truncated importance weight min(pi_old / pi_sampler, cap).
    """
    (logprobs, entropy), actor, name = output, config.actor_rollout_ref.actor, config.algorithm.policy_loss
    if len(targets.old_logprobs) == 0:  # the batch gets one optimiser step, so these are the old log-probs
        targets = replace(targets, old_logprobs=logprobs.detach())
    loss, stats = _policy_loss(name)(logprobs, targets, config)
    if cap := actor.tis_imp_ratio_cap or (CAP_UNDER_LAG if config.trainer.max_lag else None):
        weight = (targets.old_logprobs - targets.sampler_logprobs).exp()
        stats |= {"tis_weight": weight.clamp(max=cap), "tis_clipfrac": weight > cap}
        loss = loss * stats["tis_weight"]
    stats |= {"pg_loss": loss, "ppo_kl": targets.old_logprobs - logprobs, "entropy": entropy}
    loss = loss - actor.entropy_coeff * entropy
    if actor.use_kl_loss:
        stats["kl_loss"] = estimate_kl(logprobs, targets.ref_logprobs, actor.kl_loss_type)
        loss = loss + actor.kl_loss_coef * stats["kl_loss"]
    return loss, stats


def sft_loss(config: Config, output: tuple[Tensor, Tensor], targets: Targets) -> tuple[Tensor, Stats]:
    logprobs, entropy = output
    loss, _ = sft(logprobs, targets, config)
    return loss, {"sft_loss": loss, "entropy": entropy}


def critic_loss(config: Config, output: tuple[Tensor], targets: Targets) -> tuple[Tensor, Stats]:
    """Half the squared error, or that of the value clipped to near its old one, whichever is larger."""
    [values], old, reach = output, targets.old_values, config.critic.cliprange_value
    plain = (values - targets.returns).square()
    clipped = (values.clamp(old - reach, old + reach) - targets.returns).square()
    loss = torch.maximum(plain, clipped) / 2
    return loss, {"vf_loss": loss, "vf_clipfrac": clipped > plain, "vpred_mean": values}


def token_weights(episode: Tensor, group: Tensor, mode: str, response_length: int) -> Tensor:
    """The weight of each token of a mini-batch, given the episode and the group that it belongs to."""
    unit = group if mode == "prompt-mean-token-mean" else episode
    _, index, lengths = unit.unique(return_inverse=True, return_counts=True)
    match mode:
        case "token-mean":
            return torch.full(unit.shape, 1 / len(unit))
        case "seq-mean-token-sum":
            return torch.full(unit.shape, 1 / len(lengths))
        case "seq-mean-token-sum-norm":
            return torch.full(unit.shape, 1 / (len(lengths) * response_length))
    return 1 / (lengths[index] * len(lengths))  # seq-mean-token-mean and prompt-mean-token-mean


def ppo(logprobs: Tensor, targets: Targets, config: Config) -> tuple[Tensor, Stats]:
    """Dual-clip PPO with asymmetric bounds. `clip_ratio_c` caps the loss where the advantage is negative."""
    loss, stats = _clipped(_ratio(logprobs - targets.old_logprobs), targets.advantages, config)
    if (most := config.actor_rollout_ref.actor.clip_ratio_c) is None:
        return loss, stats
    cap = -targets.advantages * most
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


def _policy_loss(name: str) -> Callable[[Tensor, Targets, Config], tuple[Tensor, Stats]]:
    return pkgutil.resolve_name(POLICY_LOSSES[name]) if name in POLICY_LOSSES else functools.partial(call_loss, name)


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
