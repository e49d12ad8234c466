"""Diplomacy without negotiation: seven powers give their orders at the same time."""

from typing import TYPE_CHECKING

from ragen.env.diplomacy.config import DiplomacyEnvConfig
from ragen.env.registry import export_lazily

if TYPE_CHECKING:
    from ragen.env.diplomacy.env import DiplomacyEnv

__all__ = ["DiplomacyEnv", "DiplomacyEnvConfig"]
__getattr__ = export_lazily(__name__, "DiplomacyEnv")
