"""Imports a library that only an extra installs."""

import importlib
from types import ModuleType

from ragen.errors import ConfigError


def import_extra(module: str, extra: str) -> ModuleType:
    """`module`, or an error with the command that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"This needs {error.name}, which comes with RAGEN's '{extra}' extra. In RAGEN's folder, run: "
            f'bash scripts/setup_ragen.sh {extra}  (or: pip install ".[{extra}]")'
        ) from None
