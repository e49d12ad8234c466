"""Spatial: explore a room with a narrow field of view, then answer a question about it."""

from typing import TYPE_CHECKING

from ragen.env.lazy import export_lazily
from ragen.env.spatial.config import SpatialEnvConfig

if TYPE_CHECKING:
    from ragen.env.spatial.env import SpatialEnv

__all__ = ["SpatialEnv", "SpatialEnvConfig"]
__getattr__ = export_lazily(__name__, "SpatialEnv")
