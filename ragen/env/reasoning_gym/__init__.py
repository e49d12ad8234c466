"""Any task of the reasoning-gym library."""

from typing import TYPE_CHECKING

from ragen.env.lazy import export_lazily
from ragen.env.reasoning_gym.config import ReasoningGymEnvConfig

if TYPE_CHECKING:
    from ragen.env.reasoning_gym.env import ReasoningGymEnv

__all__ = ["ReasoningGymEnv", "ReasoningGymEnvConfig"]
__getattr__ = export_lazily(__name__, "ReasoningGymEnv")
