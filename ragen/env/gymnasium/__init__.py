"""Any Gymnasium environment with text or discrete spaces."""

from typing import TYPE_CHECKING

from ragen.env.gymnasium.config import GymnasiumEnvConfig
from ragen.env.lazy import export_lazily

if TYPE_CHECKING:
    from ragen.env.gymnasium.env import GymnasiumEnv

__all__ = ["GymnasiumEnv", "GymnasiumEnvConfig"]
__getattr__ = export_lazily(__name__, "GymnasiumEnv")
