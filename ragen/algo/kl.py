"""The KL to the reference model: its estimators, and the controller of its weight in the reward."""

from torch import Tensor

from ragen.settings.schema.algorithm import KlControlConfig
from ragen.settings.schema.kinds import KlEstimator


def estimate_kl(logprobs: Tensor, ref_logprobs: Tensor, estimator: KlEstimator) -> Tensor:
    """An estimate of KL(policy, reference) from each sampled token."""
    log_ratio = logprobs - ref_logprobs
    match estimator:
        case "kl":
            return log_ratio
        case "abs":
            return log_ratio.abs()
        case "mse":
            return log_ratio.square() / 2
        case "low_var_kl":
            return ((-log_ratio.clamp(min=-20)).expm1() + log_ratio).clamp(-10, 10)


class KlController:
    """A fixed weight, or the proportional controller of Ziegler et al. (2019)."""

    def __init__(self, config: KlControlConfig) -> None:
        self._config = config
        self.coefficient = config.kl_coef

    def restore(self, coefficient: float) -> None:
        if self._config.type == "adaptive" and coefficient > 0:
            self.coefficient = coefficient

    def update(self, kl: float, episodes: int) -> None:
        if self._config.type == "adaptive":
            error = min(max(kl / self._config.target_kl - 1, -0.2), 0.2)
            self.coefficient *= 1 + error * min(1, episodes / self._config.horizon)
