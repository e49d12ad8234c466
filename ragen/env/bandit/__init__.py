"""Bandit: choose between a safe arm and a risky one, knowing only their names."""

from ragen.env.registry import export_lazily

__getattr__ = export_lazily(__name__, "BanditEnv")
