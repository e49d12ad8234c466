"""A run's actors, by tag. Training and validation share them."""

import itertools
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import wait

from ragen.errors import ConfigError, RagenError
from ragen.llm_agent.actors.actor import Actor
from ragen.llm_agent.actors.code_distribution import pack
from ragen.llm_agent.actors.remote_env import RemoteEnv
from ragen.settings.schema import Config

CLOSING_S = 5.0
"""How long the environments get for their `close()`."""


class ActorPool:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._actors: list[Actor] = []
        self._in_turn: dict[str, Iterator[Actor]] = {}

    def start(self, tags: Iterable[str]) -> None:
        """Start the actors of those tags that want some and have none yet."""
        for tag in tags:
            entry = self._config.custom_envs[tag]
            if not entry.actors or tag in self._in_turn:
                continue
            if "ray" not in sys.modules or not sys.modules["ray"].is_initialized():  # it would start one unasked
                raise RagenError(f"custom_envs.{tag}.actors needs Ray, which is not running here. Set it to 0.")
            parcel = pack(tag, entry)
            self._actors += (Actor(parcel, self._config.trainer) for _ in range(entry.actors))
            self._in_turn[tag] = itertools.cycle(self._actors[-entry.actors :])

    def new_env(self, tag: str) -> RemoteEnv:
        """It is built by its first call."""
        return RemoteEnv(next(self._in_turn[tag]))

    def close(self) -> None:
        actors, self._actors, self._in_turn = self._actors, [], {}
        try:
            wait([actor.queue.submit(lambda: None) for actor in actors], CLOSING_S)
        finally:
            for actor in actors:
                actor.close()


def check_launcher(tag: str, config: Config) -> None:
    if config.custom_envs[tag].actors and config.trainer.launcher != "ray":
        raise ConfigError(
            f"custom_envs.{tag}.actors puts environments in Ray actors, but trainer.launcher=inline starts no Ray. "
            f"Set trainer.launcher=ray, or custom_envs.{tag}.actors=0."
        )
