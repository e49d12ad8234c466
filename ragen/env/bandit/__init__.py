"""Bandit: choose between a safe arm and a risky one, knowing only their names."""

from typing import TYPE_CHECKING

from ragen.env.bandit.config import BanditEnvConfig
from ragen.env.lazy import export_lazily

if TYPE_CHECKING:
    from ragen.env.bandit.env import BanditEnv

__all__ = ["BanditEnv", "BanditEnvConfig"]
__getattr__ = export_lazily(__name__, "BanditEnv")
