"""What the workers' group asks of a sampler."""

from collections.abc import Callable
from typing import Any, Protocol

from ragen.engine.interface import Engine

CallAll = Callable[..., list[Any]]
"""Calls a method of every worker, and gives their results in the order of the ranks."""


class Sampler(Protocol):
    @property
    def engine(self) -> Engine:
        """It samples a `GuestRequest` from its player, and any other from the learner."""

    def check(self) -> None:
        """Find what is wrong with the engine's settings, while the workers are still loading."""

    def start(self) -> None:
        """The workers have loaded."""

    def publish(self, version: int) -> None:
        """Replies that begin after this are sampled from the actor's present weights."""

    def free_cache(self) -> None:
        """A batch has been played."""

    def make_room(self) -> None:
        """The workers are about to compute."""

    def close(self) -> None: ...
