"""Sokoban: push every box onto a target."""

from ragen.env.registry import export_lazily

__getattr__ = export_lazily(__name__, "SokobanEnv")
