"""A cache for what is slow to load and is shared by all episodes."""

import dataclasses
import functools
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from ragen.env.data.dataset import Dataset
from ragen.errors import ConfigError

Arguments = ParamSpec("Arguments")
Loaded = TypeVar("Loaded")


def once_per_process(load: Callable[Arguments, Loaded]) -> Callable[Arguments, Loaded]:
    """As `functools.cache`, but threads that ask at the same time wait for one load instead of each making its own.

    A loader reads one dataset. Given one that has validation data beside it, it is called for each of the two, and
    the pools that it returns are joined.
    """
    lock = threading.RLock()

    @functools.cache
    def cached(*arguments: Any, **keywords: Any) -> Any:
        both = next((a for a in (*arguments, *keywords.values()) if isinstance(a, Dataset) and a.validation), None)
        if both is None:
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

    @functools.wraps(load)
    def locked(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Loaded:
        with lock:
            return cached(*arguments, **keywords)

    return locked
