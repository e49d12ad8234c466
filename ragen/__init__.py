"""RAGEN trains language-model agents by multi-turn reinforcement learning."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ragen.api import evaluate, export, league_table, process, serve, tournament, train
    from ragen.settings.loading import load_config

__all__ = ["evaluate", "export", "league_table", "load_config", "process", "serve", "tournament", "train"]


def __getattr__(name: str) -> Any:
    """Import on first use, so that `import ragen.env` costs no more than the environments."""
    if name in __all__:
        return getattr(importlib.import_module("ragen.api"), name)
    if name == "env":
        return importlib.import_module("ragen.env")
    raise AttributeError(f"module 'ragen' has no attribute '{name}'")
