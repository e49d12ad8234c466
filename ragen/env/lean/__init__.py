"""Lean: prove a theorem tactic by tactic, checked by Lean 4."""

from typing import TYPE_CHECKING

from ragen.env.lazy import export_lazily
from ragen.env.lean.config import LeanEnvConfig

if TYPE_CHECKING:
    from ragen.env.lean.env import LeanEnv

__all__ = ["LeanEnv", "LeanEnvConfig"]
__getattr__ = export_lazily(__name__, "LeanEnv")
