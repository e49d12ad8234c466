"""Sokoban: push every box onto a target."""

from typing import TYPE_CHECKING

from ragen.env.lazy import export_lazily
from ragen.env.sokoban.config import SokobanEnvConfig

if TYPE_CHECKING:
    from ragen.env.sokoban.env import SokobanEnv

__all__ = ["SokobanEnv", "SokobanEnvConfig"]
__getattr__ = export_lazily(__name__, "SokobanEnv")
