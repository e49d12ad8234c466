"""Loads users' code by path: `path/to/file.py:Name` or `package.module:Name`."""

import functools
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from ragen.errors import ConfigError, RagenError, describe_fault, suggest
from ragen.seeds import derive_seed


def load_object(reference: str) -> Any:
    """The class or function that `reference` names. A file is executed once per process."""
    source, _, name = reference.rpartition(":")
    if not source or not name:
        raise ConfigError(f"'{reference}' should look like path/to/file.py:Name or package.module:Name.")
    if source.endswith(".py") and not Path(source).expanduser().is_file():
        raise ConfigError(f"There is no file {Path(source).absolute()}. Correct the path in '{reference}'.")
    try:
        module = _run_file(Path(source).expanduser().resolve()) if source.endswith(".py") else _import(source)
    except Exception as error:
        raise ConfigError(f"Importing {source} failed with {type(error).__name__}: {error}") from error
    if not hasattr(module, name):
        public = [attribute for attribute in vars(module) if not attribute.startswith("_")]
        raise ConfigError(f"{source} does not define '{name}'. {suggest(name, public)}")
    return getattr(module, name)


def check_callable(function: Any, reference: str, *parameters: str) -> None:
    """Refuse what cannot be called with one argument for each of `parameters`."""
    if not callable(function):
        raise ConfigError(f"{reference} should be a function, but it is {function!r:.60}.")
    try:
        inspect.signature(function).bind(*parameters)
    except TypeError as error:
        raise ConfigError(f"{reference} must take the arguments ({', '.join(parameters)}): {error}.") from None
    except ValueError:
        pass  # a built-in, which has no signature to check


def load_function(reference: str, *parameters: str) -> Callable[..., Any]:
    """The function that `reference` names. A fault inside it is reported in one line, with where it happened."""
    function = load_object(reference)
    check_callable(function, reference, *parameters)

    def call(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            raise RagenError(f"{reference} failed with {describe_fault(error)}") from error

    return call


def _import(name: str) -> ModuleType:
    _make_importable(Path.cwd())  # `python train.py` sees modules in the current folder, so `ragen train` does too
    return importlib.import_module(name)


@functools.cache
def _run_file(path: Path) -> ModuleType:
    _make_importable(path.parent)  # so that the file can import its neighbours
    name = f"ragen_plugin_{path.stem}_{derive_seed(str(path)):x}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _make_importable(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
