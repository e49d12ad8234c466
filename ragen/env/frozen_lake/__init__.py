"""FrozenLake: cross slippery ice to a goal without falling into a hole."""

from typing import TYPE_CHECKING

from ragen.env.frozen_lake.config import FrozenLakeEnvConfig
from ragen.env.lazy import export_lazily

if TYPE_CHECKING:
    from ragen.env.frozen_lake.env import FrozenLakeEnv

__all__ = ["FrozenLakeEnv", "FrozenLakeEnvConfig"]
__getattr__ = export_lazily(__name__, "FrozenLakeEnv")
