"""What a job returns to Hydra. A sweeper that searches, such as Optuna's, chooses its next jobs by it."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from hydra.core.hydra_config import HydraConfig

from ragen.errors import ConfigError, nearest

log = logging.getLogger(__name__)

DEFAULT_METRIC = "val-env/success"


def objective_of(metrics: Mapping[str, Any], asked: Sequence[str]) -> float | list[float]:
    """The value of each metric that was `asked` for, or else the success in validation.

    Optuna minimises unless it is told otherwise, and nobody searches for the least success, so then it gets the rest.
    """
    names = list(asked) or [DEFAULT_METRIC]
    values = [_value(metrics, name) for name in names]
    direction = HydraConfig.get().sweeper.get("direction")
    if not asked and getattr(direction, "name", direction) == "minimize":
        names, values = [f"1 - {DEFAULT_METRIC}"], [1 - values[0]]
    log.info("Objective: %s", ", ".join(f"{name} = {value:g}" for name, value in zip(names, values, strict=True)))
    return values if len(values) > 1 else values[0]


def _value(metrics: Mapping[str, Any], name: str) -> float:
    if name not in metrics:
        match = None if name == DEFAULT_METRIC else nearest(name, metrics)
        advice = "Name one that it logs with --objective, or have it validate, with trainer.test_freq."
        raise ConfigError(f"The job has logged no {name}. " + (f"Did you mean '{match}'?" if match else advice))
    if metrics[name] is None:
        raise ConfigError(f"The job's last {name} is not finite, so it has no objective.")
    return float(metrics[name])
