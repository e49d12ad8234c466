"""Where the shipped YAML files are: inside the package in a wheel, beside it in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent
CONFIG_DIR = _PACKAGE / "config" if (_PACKAGE / "config").is_dir() else _PACKAGE.parent / "config"
PARTS_OF_BASE = {"ppo_trainer", "envs", "api_models", "data_export", "rewards", "league"}
"""The files there that are no presets."""
