"""RAGEN trains language-model agents by multi-turn reinforcement learning."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ragen.api import (
        compare,
        compare_evaluations,
        evaluate,
        evaluate_checkpoints,
        export,
        league_table,
        plan,
        process,
        serve,
        sweep,
        tournament,
        train,
    )
    from ragen.settings.loading import load_config

__all__ = [
    "compare",
    "compare_evaluations",
    "evaluate",
    "evaluate_checkpoints",
    "export",
    "league_table",
    "load_config",
    "plan",
    "process",
    "report",
    "serve",
    "sweep",
    "tournament",
    "train",
]


def report(run: str | Path) -> Path:
    """Do what `ragen report` does: write a run, or the evaluations in a folder, as one HTML file with some replays."""
    from ragen.web.report import write_report  # the web builds on `ragen.api`, so this cannot be there

    return write_report(Path(run).expanduser())


def __getattr__(name: str) -> Any:
    """Import on first use, so that `import ragen.env` costs no more than the environments."""
    if name in __all__:
        return getattr(importlib.import_module("ragen.api"), name)
    if name == "env":
        return importlib.import_module("ragen.env")
    raise AttributeError(f"module 'ragen' has no attribute '{name}'")
