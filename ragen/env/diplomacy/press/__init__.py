"""Diplomacy with negotiation: the powers write to each other before each movement phase."""

from ragen.env.registry import export_lazily

__getattr__ = export_lazily(__name__, "DiplomacyPressEnv")
