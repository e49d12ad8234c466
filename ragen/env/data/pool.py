"""A fixed list of tasks, such as the rows of a file, split between training and validation by content."""

from collections.abc import Callable, Sequence
from typing import Generic

from ragen.env.base import Mode
from ragen.env.holdout import Task, split_of
from ragen.errors import ConfigError, DataError
from ragen.seeds import derive_seed


class TaskPool(Generic[Task]):
    """Consecutive seeds walk through a side's tasks in order, so each is seen once before any repeats."""

    def __init__(self, tasks: Sequence[Task], key: Callable[[Task], str], source: str) -> None:
        self._source = source
        keys = [key(task) for task in tasks]
        sides = _sides(set(keys))
        self._tasks: dict[Mode | None, list[Task]] = {None: list(tasks), "train": [], "val": []}
        for task, task_key in zip(tasks, keys, strict=True):
            self._tasks[sides[task_key]].append(task)

    def pick(self, seed: int, mode: Mode | None) -> Task:
        """The task that `seed` stands for on `mode`'s side, or among all tasks if there is no mode."""
        if mode not in self._tasks:
            raise ConfigError(f"mode is {mode!r}, but it must be 'train', 'val' or None.")
        tasks = self._tasks[mode]
        if not tasks:
            raise DataError(
                f"{self._source} has no task for the '{mode}' split. "
                "Give it at least two different tasks, so that one can be held out."
            )
        return tasks[seed % len(tasks)]


def _sides(keys: set[str]) -> dict[str, Mode]:
    """The side of each key. If a few keys all hash to one side, one moves across, whatever the order of the rows."""
    sides = {key: split_of(key) for key in keys}
    if len(keys) > 1 and len(set(sides.values())) == 1:
        moved = min(keys, key=derive_seed)
        sides[moved] = "val" if sides[moved] == "train" else "train"
    return sides
