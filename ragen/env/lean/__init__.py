"""Lean: prove a theorem tactic by tactic, checked by Lean 4."""

from ragen.env.registry import export_lazily

__getattr__ = export_lazily(__name__, "LeanEnv")
