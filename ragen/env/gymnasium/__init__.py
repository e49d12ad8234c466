"""Any Gymnasium environment with text or discrete spaces."""

from ragen.env.registry import export_lazily

__getattr__ = export_lazily(__name__, "GymnasiumEnv")
