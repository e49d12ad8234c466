"""What the workers' group asks of a sampler."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from ragen.engine.interface import Engine

CallAll = Callable[..., list[Any]]
"""Calls a method of every worker, and gives their results in the order of the ranks."""


class Sampler(Protocol):
    @property
    def engine(self) -> Engine: ...

    def check(self) -> None:
        """Find what is wrong with the engine's settings, while the workers are still loading."""

    def start(self) -> None:
        """The workers have loaded."""

    def publish(self, version: int) -> None:
        """Replies that begin after this are sampled from the actor's present weights."""

    def add_adapter(self, name: str, folder: Path) -> None:
        """Keep the LoRA adapter in `folder` live beside the policy, for requests that name it."""

    def free_cache(self) -> None:
        """A batch has been played."""

    def make_room(self) -> None:
        """The workers are about to compute."""

    def close(self) -> None: ...
