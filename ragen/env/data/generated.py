"""What stands in for a dataset where the user has given none."""

import logging
from collections.abc import Callable
from typing import Generic

from ragen.env.base import Mode
from ragen.env.data.dataset import Dataset, DatasetConfig
from ragen.env.data.once import once_per_process
from ragen.env.data.pool import TaskPool
from ragen.env.holdout import Task, draw_task

log = logging.getLogger(__name__)


class GeneratedTasks(Generic[Task]):
    """Is picked from as a `TaskPool` is, and held out by the same hash."""

    def __init__(self, generate: Callable[[int], Task], key: Callable[[Task], str], name: str) -> None:
        self._generate, self._key = generate, key
        say_generated(name)

    def pick(self, seed: int, mode: Mode | None) -> Task:
        return draw_task(self._generate, self._key, seed, mode)


class Tasks(Generic[Task]):
    """The tasks of an environment that can both read and generate them.

    With `val_data_path` alone, validation has that file's tasks and training has generated ones.
    """

    def __init__(
        self,
        config: DatasetConfig,
        load: Callable[[Dataset], TaskPool[Task]],
        generate: Callable[[int], Task],
        key: Callable[[Task], str],
        name: str,
    ) -> None:
        dataset = config.source()
        self._pool = load(dataset) if dataset else None
        self._trains_on_data = config.data_path is not None
        self._generate, self._key, self._name = generate, key, name
        if dataset is None:
            say_generated(name)

    def pick(self, seed: int, mode: Mode | None) -> Task:
        if self._pool and (self._trains_on_data or mode != "train"):
            return self._pool.pick(seed, mode)
        say_generated(self._name)
        return draw_task(self._generate, self._key, seed, mode)


@once_per_process
def say_generated(name: str) -> None:
    log.info("%s tasks are generated, not the public ones. Set env_config.data_path to use a dataset.", name)
