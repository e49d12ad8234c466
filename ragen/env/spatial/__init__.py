"""Spatial: explore a room with a narrow field of view, then answer a question about it."""

from ragen.env.registry import export_lazily

__getattr__ = export_lazily(__name__, "SpatialEnv")
