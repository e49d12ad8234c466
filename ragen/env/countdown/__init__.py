"""Countdown: combine numbers into an expression that equals a target."""

from ragen.env.registry import export_lazily

__getattr__ = export_lazily(__name__, "CountdownEnv")
