"""Countdown: combine numbers into an expression that equals a target."""

from typing import TYPE_CHECKING

from ragen.env.countdown.config import CountdownEnvConfig
from ragen.env.lazy import export_lazily

if TYPE_CHECKING:
    from ragen.env.countdown.env import CountdownEnv

__all__ = ["CountdownEnv", "CountdownEnvConfig"]
__getattr__ = export_lazily(__name__, "CountdownEnv")
