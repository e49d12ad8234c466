"""GSM8K: word problems whose answer is a whole number."""

from typing import TYPE_CHECKING

from ragen.env.gsm8k.config import GSM8KEnvConfig
from ragen.env.lazy import export_lazily

if TYPE_CHECKING:
    from ragen.env.gsm8k.env import GSM8KEnv

__all__ = ["GSM8KEnv", "GSM8KEnvConfig"]
__getattr__ = export_lazily(__name__, "GSM8KEnv")
