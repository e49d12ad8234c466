"""Any task of the reasoning-gym library."""

from ragen.env.registry import export_lazily

__getattr__ = export_lazily(__name__, "ReasoningGymEnv")
