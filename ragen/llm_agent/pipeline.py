"""Training batches that are played ahead, in the background, while the caller learns from earlier ones."""

from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, NamedTuple

from ragen.llm_agent.es_manager import EnvStateManager
from ragen.llm_agent.event_loop import EventLoop
from ragen.llm_agent.tasks import TaskBatch

PlayBatch = Callable[[EnvStateManager, TaskBatch, int], Coroutine[Any, Any, None]]
"""Plays the tasks of a step in a manager's environments."""


class _Flight(NamedTuple):
    envs: EnvStateManager
    played: Future[None]


class Pipeline:
    """Batches come out whole, and in the order of their steps.

    `envs` plays none of them. Its place in the stream of tasks is that of the last batch taken, so a checkpoint of it
    leads to the batches in flight being drawn again.
    """

    def __init__(self, envs: EnvStateManager, loop: EventLoop, play: PlayBatch) -> None:
        self._envs, self._loop, self._play = envs, loop, play
        self._flights: deque[_Flight] = deque()
        self._idle: list[EnvStateManager] = []

    def __len__(self) -> int:
        return len(self._flights)

    def fill(self, taken: int, through: int) -> None:
        """Have the batch of every step after `taken` and up to `through` in flight."""
        for step in range(taken + len(self._flights) + 1, through + 1):
            envs = self._idle.pop() if self._idle else self._envs.sibling()
            envs.tasks_drawn = (self._flights[-1].envs if self._flights else self._envs).tasks_drawn
            self._flights.append(_Flight(envs, self._loop.submit(self._play(envs, envs.next_tasks(step=step), step))))

    def take(self) -> EnvStateManager:
        """Wait for the oldest batch, and raise what it raised. The manager holds it until the next `fill`."""
        self._flights[0].played.result()
        envs = self._flights.popleft().envs
        self._idle.append(envs)
        self._envs.tasks_drawn, self._envs.task_keys, self._envs.stage = envs.tasks_drawn, envs.task_keys, envs.stage
        return envs

    def cancel(self) -> None:
        for flight in self._flights:
            flight.played.cancel()

    def close(self) -> None:
        for envs in (*self._idle, *(flight.envs for flight in self._flights)):
            envs.close_envs()
