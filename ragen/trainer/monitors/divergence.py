"""Stops a run whose updates keep coming out as NaN or infinity, and says where that begins."""

import math
from collections.abc import Mapping
from typing import Any

from ragen.errors import RagenError
from ragen.settings.schema import Config

WINDOW = 10
TOLERATED = 2
"""A bad update is skipped, and a run outlives this many steps that have one among any `WINDOW` steps."""
_LOSSES = {"actor": ("pg_loss", "sft_loss"), "critic": ("vf_loss",)}


class DivergenceMonitor:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._bad_steps: list[int] = []
        self._has_learned: set[str] = set()
        """The roles that have had a step with nothing but finite updates."""

    def observe(self, step: int, metrics: Mapping[str, float]) -> None:
        updated = {role for role in _LOSSES if f"{role}/grad_norm" in metrics}
        bad = {role for role in updated if _any_not_finite(metrics, role)}
        self._has_learned |= updated - bad
        if not bad:
            return
        self._bad_steps = [*(earlier for earlier in self._bad_steps if earlier > step - WINDOW), step]
        ends_untrained = step == self._config.trainer.total_training_steps and not bad <= self._has_learned
        if len(self._bad_steps) > TOLERATED or ends_untrained:
            steps = ", ".join(map(str, self._bad_steps))
            raise RagenError(
                f"Training stops, because the updates of step {steps} were not finite. {self._cause(metrics)}"
            )

    def state(self) -> dict[str, Any]:
        return {"bad_steps": self._bad_steps, "has_learned": sorted(self._has_learned)}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._bad_steps, self._has_learned = state["bad_steps"], set(state["has_learned"])

    def _cause(self, metrics: Mapping[str, float]) -> str:
        """The first quantity that is not finite, in the order in which a step computes them."""
        algorithm = self._config.algorithm
        causes = {
            "critic/values/mean": "The critic's values are NaN or infinite. Lower critic.optim.lr.",
            "rollout/ref_log_prob": "The reference's log-probs are NaN or infinite. Check the weights at model_path.",
            "critic/advantages/mean": (
                f"{algorithm.adv_estimator} gives advantages that are NaN or infinite. Look for a division by a "
                "spread of 0, or for rewards too large for float32."
            ),
            "critic/vf_loss": "The critic's loss is NaN or infinite. Scale the rewards down, or lower critic.optim.lr.",
            "actor/entropy": "The actor's logits are NaN or infinite. Lower actor_rollout_ref.actor.optim.lr.",
            "actor/pg_loss": (
                f"The loss {algorithm.policy_loss} is NaN or infinite, though its inputs are not. Look in it for a "
                "division by 0, or the log of a number that is not positive."
            ),
        }
        return next(
            (cause for name, cause in causes.items() if not math.isfinite(metrics.get(name, 0))),
            "The gradient is NaN or infinite. Lower the learning rate; in a loss of your own, look for a root of 0, or "
            "a NaN in a branch that torch.where leaves out.",
        )


def _any_not_finite(metrics: Mapping[str, float], role: str) -> bool:
    return not all(math.isfinite(metrics.get(f"{role}/{name}", 0)) for name in ("grad_norm", *_LOSSES[role]))
