"""Puts an algorithm together from the config: its credit, the actor's and the critic's loss, the tokens' weights."""

import functools
import numbers
from dataclasses import replace

import torch
from torch import Tensor

from ragen.algo.batch import Batch, is_last
from ragen.algo.credit import CREDIT_FUNCTIONS, Credit
from ragen.algo.kl import estimate_kl
from ragen.algo.losses import POLICY_LOSSES, Stats, Targets, sft
from ragen.algo.returns import discount
from ragen.errors import ConfigError
from ragen.plugins import load_credit_function, load_loss_function
from ragen.settings.schema import Config

CAP_UNDER_LAG = 2.0
"""Stands in for a null `tis_imp_ratio_cap` with `trainer.max_lag`: without a weight, stale turns bias the gradient."""


def assign_credit(batch: Batch, config: Config) -> Credit:
    name = config.algorithm.adv_estimator
    return CREDIT_FUNCTIONS.get(name, functools.partial(_users_credit, name))(batch, config)


def actor_loss(config: Config, output: tuple[Tensor, Tensor], targets: Targets) -> tuple[Tensor, Stats]:
    """The policy loss, corrected for the sampler, with the entropy bonus and the KL term.

    The two ratios are kept apart. The loss clips the present policy against the trainer's at the start of the step, so
    lag uses up none of that range. The weight, trainer's over sampler's, then makes up for lag and for rounding.
    """
    (logprobs, entropy), actor, name = output, config.actor_rollout_ref.actor, config.algorithm.policy_loss
    if len(targets.old_logprobs) == 0:  # this pass is the step's only one
        targets = replace(targets, old_logprobs=logprobs.detach())
    loss, stats = POLICY_LOSSES.get(name, functools.partial(_users_loss, name))(logprobs, targets, config)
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


def imitation_loss(config: Config, output: tuple[Tensor, Tensor], targets: Targets) -> tuple[Tensor, Stats]:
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
    return 1 / (lengths[index] * len(lengths))


def _users_credit(name: str, batch: Batch, config: Config) -> Credit:
    """The function does not see the KL penalty, which ranking or standardising would bring to full size."""
    result = load_credit_function(name)(batch.split_penalty()[0], config)
    parts = result if isinstance(result, tuple) and len(result) == 2 else (result, result)
    hint = " Index values for each episode by batch.episode, and for each turn by batch.turn."
    advantages, returns = (_per_token(part, len(batch), name, hint).detach().float() for part in parts)
    penalty = discount(batch.token_rewards, is_last(batch.episode), config.algorithm.gamma)
    return Credit(advantages + (penalty - penalty.mean()), returns + penalty)


def _users_loss(name: str, logprobs: Tensor, targets: Targets, config: Config) -> tuple[Tensor, Stats]:
    result = load_loss_function(name)(logprobs, targets, config)
    loss, stats = result if isinstance(result, tuple) and len(result) == 2 else (result, {})
    loss = _per_token(loss, len(logprobs), name, " Do not average: RAGEN does, over the mini-batch.")
    if logprobs.requires_grad and not loss.requires_grad:
        raise ConfigError(f"{name} gives no gradient. Compute the loss from its first argument, without detaching it.")
    if not isinstance(stats, dict):
        raise ConfigError(f"After its loss, {name} may return a dict of values to log, not a {type(stats).__name__}.")

    def for_each_token(key: str, value: object) -> Tensor:
        is_single = isinstance(value, numbers.Real) or (isinstance(value, Tensor) and value.ndim == 0)
        spread = logprobs.detach() * 0 + value if is_single else value  # type: ignore[operator]
        return _per_token(spread, len(logprobs), f"'{key}' of {name}", " A single number will also do.")

    return loss, {key: for_each_token(key, value) for key, value in stats.items()}


def _per_token(value: object, tokens: int, function: str, hint: str) -> Tensor:
    if not isinstance(value, Tensor) or value.shape != (tokens,):
        found = f"the shape {list(value.shape)}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
        raise ConfigError(
            f"{function} must give a tensor with one value for each of {tokens} tokens, not {found}.{hint}"
        )
    return value
