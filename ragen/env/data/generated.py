"""What stands in for a dataset where the user has given none."""

import logging
from collections.abc import Callable
from typing import Generic

from ragen.env.base import Mode
from ragen.env.data.once import once_per_process
from ragen.env.holdout import Task, draw_task

log = logging.getLogger(__name__)


class GeneratedTasks(Generic[Task]):
    """Is picked from as a `TaskPool` is, and held out by the same hash."""

    def __init__(self, generate: Callable[[int], Task], key: Callable[[Task], str], name: str) -> None:
        self._generate, self._key = generate, key
        say_generated(name)

    def pick(self, seed: int, mode: Mode | None) -> Task:
        return draw_task(self._generate, self._key, seed, mode)


@once_per_process
def say_generated(name: str) -> None:
    log.info("%s tasks are generated, not the public ones. Set env_config.data_path to use a dataset.", name)
