"""A cache for what is slow to load and is shared by all episodes."""

import dataclasses
import functools
import glob
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from ragen.env.data.dataset import Dataset
from ragen.errors import ConfigError

Arguments = ParamSpec("Arguments")
Loaded = TypeVar("Loaded")

_loaded: list[tuple[str, object, Any]] = []
"""For each dataset that was read: where it is, the state of its files then, and the cache that holds it."""


def once_per_process(load: Callable[Arguments, Loaded]) -> Callable[Arguments, Loaded]:
    """As `functools.cache`, but threads that ask at the same time wait for one load instead of each making its own.

    A loader reads one dataset. Given one that has validation data beside it, it is called for each of the two, and
    the pools that it returns are joined.
    """
    lock = threading.RLock()

    def load_both(*arguments: Any, **keywords: Any) -> Any:
        datasets = [argument for argument in (*arguments, *keywords.values()) if isinstance(argument, Dataset)]
        if (both := next((dataset for dataset in datasets if dataset.validation), None)) is None:
            _loaded.extend((dataset.location, _stamp(dataset.location), cached) for dataset in datasets)
            return load(*arguments, **keywords)
        training, validation = (
            cached(
                *(part if a is both else a for a in arguments),
                **{k: part if a is both else a for k, a in keywords.items()},
            )
            for part in (dataclasses.replace(both, validation=None), both.validation)
        )
        if not hasattr(training, "validated_on"):
            raise ConfigError(f"env_config.val_data_path needs {load.__name__}() to return a TaskPool. Change either.")
        return training.validated_on(validation)

    cached: Callable[..., Any] = functools.cache(load_both)

    @functools.wraps(load)
    def locked(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Loaded:
        with lock:
            return cached(*arguments, **keywords)

    return locked


def forget_edited_datasets() -> None:
    """A notebook may start several runs in one process, and change a file between them."""
    stale = {cache for location, stamp, cache in _loaded if _stamp(location) != stamp}
    for cache in stale:
        cache.cache_clear()
    _loaded[:] = [entry for entry in _loaded if entry[2] not in stale]


def _stamp(location: str) -> list[tuple[Path, int, int]]:
    path = Path(location)
    matches = [path] if path.exists() else map(Path, glob.iglob(location, recursive=True))  # noqa: PTH207 - absolute
    found = path.rglob("*") if path.is_dir() else matches
    return sorted((file, file.stat().st_size, file.stat().st_mtime_ns) for file in found if file.is_file())
