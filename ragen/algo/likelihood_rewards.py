"""The arithmetic of rewards from a model. Log-probs are summed over tokens unless a name says otherwise."""

import math
from collections.abc import Sequence

from ragen.algo.rewards import EPSILON
from ragen.settings.schema.rewards import LatroConfig, VrCliConfig

_MOST_NATS = 50.0  # keeps the ratio of two perplexities finite


def perplexity_gain(with_reply: float, without_reply: float, tokens: int) -> float:
    """The percentage by which a reply lowers the perplexity of a target of that many `tokens`.

    >>> round(perplexity_gain(2 * math.log(1 / 4), 2 * math.log(1 / 5), tokens=2), 9)
    20.0
    """
    return -100 * math.expm1(min((without_reply - with_reply) / tokens, _MOST_NATS))


def vr_cli_reward(gain: float, config: VrCliConfig) -> float:
    """The level of the highest threshold that `gain` reaches."""
    return [0.0, *config.levels][sum(gain >= threshold for threshold in config.thresholds)]


def latro_reward(answer: float, log_ratio: float, finished: bool, config: LatroConfig) -> float:
    """`answer` is log p(y | x, z), and `log_ratio` is log p(z | x) - log p0(z | x)."""
    return answer - config.kl_coef * log_ratio - (0.0 if finished else config.unfinished_penalty)


def min_max_scale(values: Sequence[float]) -> list[float]:
    """From 0 for the least to 1 for the most, or 0.5 for all if they tie. Centring them first would change nothing.

    >>> min_max_scale([-6, -2, -3]), min_max_scale([-4, -4])
    ([0.0, 1.0, 0.75], [0.5, 0.5])
    """
    least, spread = min(values), max(values) - min(values)
    return [(value - least) / spread if spread > EPSILON else 0.5 for value in values]
