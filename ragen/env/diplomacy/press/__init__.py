"""Diplomacy with negotiation: the powers write to each other before each movement phase."""

from typing import TYPE_CHECKING

from ragen.env.diplomacy.press.config import DiplomacyPressEnvConfig
from ragen.env.lazy import export_lazily

if TYPE_CHECKING:
    from ragen.env.diplomacy.press.env import DiplomacyPressEnv

__all__ = ["DiplomacyPressEnv", "DiplomacyPressEnvConfig"]
__getattr__ = export_lazily(__name__, "DiplomacyPressEnv")
