"""Splits tasks between training and validation by their content.

A task's side depends only on a hash of its key, so no seed, tag or run length can leak one across.
"""

from collections.abc import Callable, Iterator
from typing import TypeVar

from ragen.env.base import Mode
from ragen.errors import ConfigError
from ragen.seeds import derive_seed

Task = TypeVar("Task")

ONE_IN = 5
"""One task in this many is a validation task."""
MAX_DRAWS = 200


def key_hash(key: str) -> int:
    return derive_seed("split", key)


def split_of(key: str) -> Mode:
    """The side that the task with this key belongs to."""
    return "val" if key_hash(key) % ONE_IN == 0 else "train"


def candidate_seeds(seed: int) -> Iterator[int]:
    """`seed`, then the seeds to try in its place. These fit the 32 bits that some generators require."""
    yield seed
    for attempt in range(1, MAX_DRAWS):
        yield derive_seed("redraw", seed, attempt) % 2**32


def draw_task(generate: Callable[[int], Task], key: Callable[[Task], str], seed: int, mode: Mode | None) -> Task:
    """The first task on `mode`'s side among those that `generate` makes from `seed` and its stand-ins."""
    if mode not in (None, "train", "val"):
        raise ConfigError(f"mode is {mode!r}, but it must be 'train', 'val' or None.")
    for candidate in candidate_seeds(seed):
        task = generate(candidate)
        if mode is None or split_of(key(task)) == mode:
            return task
    raise ConfigError(
        f"None of {MAX_DRAWS} tasks drawn belongs to the '{mode}' split. "
        "The environment has too few distinct tasks to hold some out: make it larger, or give it more data."
    )
