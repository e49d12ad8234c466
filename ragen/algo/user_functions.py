"""Calls a user's advantage estimator or loss, and says what is wrong if its result has another shape than it should."""

import numbers
from typing import Any

from torch import Tensor

from ragen.algo.batch import Advantages, Batch, is_last
from ragen.algo.returns import discount
from ragen.errors import ConfigError
from ragen.plugins import load_estimator, load_loss
from ragen.settings.schema import Config


def call_estimator(name: str, batch: Batch, config: Config) -> Advantages:
    """The function does not see the KL penalty, which ranking or standardising would bring to full size."""
    result = load_estimator(name)(batch.split_penalty()[0], config)
    parts = result if isinstance(result, tuple) and len(result) == 2 else (result, result)
    hint = " Index values for each episode by batch.episode, and for each turn by batch.turn."
    advantages, returns = (_per_token(part, len(batch), name, hint).detach().float() for part in parts)
    penalty = discount(batch.token_rewards, is_last(batch.episode), config.algorithm.gamma)
    return Advantages(advantages + (penalty - penalty.mean()), returns + penalty)


def call_loss(name: str, logprobs: Tensor, targets: Any, config: Config) -> tuple[Tensor, dict[str, Tensor]]:
    result = load_loss(name)(logprobs, targets, config)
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
