"""A cache for what is slow to load and is shared by all episodes."""

import functools
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Loaded = TypeVar("Loaded")


def once_per_process(load: Callable[Arguments, Loaded]) -> Callable[Arguments, Loaded]:
    """As `functools.cache`, but threads that ask at the same time wait for one load instead of each making its own."""
    cached: Callable[..., Loaded] = functools.cache(load)
    lock = threading.RLock()

    @functools.wraps(load)
    def locked(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Loaded:
        with lock:
            return cached(*arguments, **keywords)

    return locked
