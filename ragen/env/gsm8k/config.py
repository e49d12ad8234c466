"""The settings of GSM8K."""

from dataclasses import dataclass

from ragen.env.math.config import MathEnvConfig


@dataclass(kw_only=True)
class GSM8KEnvConfig(MathEnvConfig):
    """GSM8K has no settings beyond those that the math environments share."""
