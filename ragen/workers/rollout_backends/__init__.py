"""A rollout backend is an engine together with what keeps its weights up to date.

`actor_rollout_ref.rollout.name=NAME` chooses the module `NAME_rollout.py`, whose `build(context)` returns the backend.
A new one is such a module, and its name in the schema's list for that key.
"""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from ragen.engine.interface import Engine
from ragen.settings.schema import Config
from ragen.workers.hardware import Hardware
from ragen.workers.launcher import Launcher

if TYPE_CHECKING:
    from ragen.workers.cluster.cluster import Cluster

CallAll = Callable[..., list[Any]]
"""Calls a method of every worker, and gives their results in the order of the ranks."""


class BackendContext(NamedTuple):
    """What a backend is built from."""

    config: Config
    hardware: Hardware
    training: bool
    launcher: Launcher
    cluster: "Cluster | None"
    """None with `trainer.launcher=inline`."""
    call_all: CallAll


class RolloutBackend(ABC):
    """The methods are in the order in which a run calls them. Only `publish` must be written."""

    engine: Engine
    """It samples an `OpponentRequest` from that player's weights, and any other request from the actor's."""

    def check(self) -> None:
        """Find what is wrong with the engine's settings, while the workers are still loading."""

    def start(self) -> None:
        """The workers have loaded."""

    def free_cache(self) -> None:
        """A batch has been played."""

    def make_room(self) -> None:
        """The workers are about to compute, on devices that the engine may share."""

    @abstractmethod
    def publish(self, version: int) -> None:
        """Have the replies that begin after this sampled from the actor's present weights, which the workers hold."""

    def close(self) -> None:
        """The run is over."""


def build_backend(context: BackendContext) -> RolloutBackend:
    name = context.config.actor_rollout_ref.rollout.name
    backend: RolloutBackend = importlib.import_module(f"{__name__}.{name}_rollout").build(context)
    return backend
