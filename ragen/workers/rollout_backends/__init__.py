"""A rollout backend is an engine, together with the code that keeps its weights equal to the actor's.

`actor_rollout_ref.rollout.name=NAME` chooses the module `NAME_rollout.py` here, whose `build(context)` returns the
backend. To add one, write that module, and add its name to the key's choices in `settings/schema/models.py`. A module
that samples with the workers' built-in decoder also sets `DECODES_IN_WORKERS = True`, as `torch_rollout.py` does.
"""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from types import ModuleType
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
    """A subclass sets `engine` and writes `publish`. The other hooks are optional, and come in the order of a run."""

    engine: Engine
    """It samples an `OpponentRequest` from that player's weights, and any other request from the actor's."""
    can_reload = False
    """Whether an evaluation can go on to another model by rebuilding only the workers."""

    def check(self) -> None:
        """Find what is wrong with the engine's settings, while the workers are still loading."""

    def start(self) -> None:
        """The workers have loaded. From now on the engine must sample from the model that the run starts with."""

    def free_cache(self) -> None:
        """A batch has been played, so its cache can go."""

    def release_engine_memory(self) -> None:
        """The workers are about to compute, so an engine on their GPUs should give up its memory."""

    @abstractmethod
    def publish(self, version: int) -> None:
        """Sample from the actor's present weights from now on, and set `policy_version=version` in those replies.

        `call_all("export_player", folder)` has the workers write the weights, or the adapter, in Hugging Face's format.
        With lag, requests go on meanwhile, and a `Gate` can hold them back.
        """

    def close(self) -> None:
        """The run is over."""


def build_backend(context: BackendContext) -> RolloutBackend:
    backend: RolloutBackend = _module_of(context.config).build(context)
    return backend


def decodes_in_workers(config: Config) -> bool:
    """Whether the workers run the built-in decoder for the actor, and so need memory for it."""
    has_module = config.actor_rollout_ref.rollout.name not in ("auto", "api")
    return has_module and getattr(_module_of(config), "DECODES_IN_WORKERS", False)


def _module_of(config: Config) -> ModuleType:
    return importlib.import_module(f"{__name__}.{config.actor_rollout_ref.rollout.name}_rollout")
