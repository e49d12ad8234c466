"""What vLLM samples from: the learner's latest version, and the players that it has been asked for."""

import contextlib
import secrets
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ragen.engine.vllm.spans import Adapter
from ragen.model.players import Player


class Weights(NamedTuple):
    """What a reply is sampled from."""

    version: int
    cache_salt: str
    adapter: Adapter | None

    @classmethod
    def new(cls, version: int = 0, adapter: Adapter | None = None) -> "Weights":
        """With a salt that no other weights have had, so that no cache outlives its weights."""
        return cls(version, secrets.token_hex(8), adapter)


class LiveWeights:
    """An adapter stays loaded while it is the learner's, one of the latest `max_guests` players', or in mid-reply.

    The learner's first adapter, which changes nothing yet, stays for good and stands for the base model. A request
    with no adapter would not do: in a batch with others, vLLM's CPU build gives it the one in its last slot.
    """

    def __init__(self, load: Callable[[str], Adapter], unload: Callable[[Adapter], None], max_guests: int) -> None:
        self._load = load
        self._unload = unload
        self._max_guests = max_guests
        self._learner = Weights.new()
        self._base = Weights.new()
        self._guests: dict[Player, Weights] = {}  # the least recently used is first
        self._loaded: list[Adapter] = []
        self._replies_with: Counter[Adapter | None] = Counter()
        self._lock = threading.Lock()  # versions are published from another thread

    def publish(self, version: int, adapter: Adapter | None = None) -> None:
        """A reply keeps the weights that it began with. `adapter` has been loaded."""
        with self._lock:
            self._learner = Weights.new(version, adapter)
            if adapter is not None:
                self._loaded.append(adapter)
                self._base = self._base if self._base.adapter else self._learner
        self._retire()

    @contextlib.contextmanager
    def holding(self, player: Player | None) -> Iterator[Weights]:
        """The weights of `player`, or of the learner, for the length of a reply."""
        with self._lock:
            weights = self._learner if player is None else self._of_guest(player)
            self._replies_with[weights.adapter] += 1
        try:
            if player is not None:
                self._retire()
            yield weights
        finally:
            with self._lock:
                self._replies_with -= Counter([weights.adapter])

    def close(self) -> None:
        while self._loaded:
            self._unload(self._loaded.pop())

    def _of_guest(self, player: Player) -> Weights:
        if player.adapter is None:
            return self._base
        if (weights := self._guests.pop(player, None)) is None:
            adapter = self._load(player.adapter)
            self._loaded.append(adapter)
            weights = Weights.new(adapter=adapter)
        self._guests[player] = weights
        return weights

    def _retire(self) -> None:
        with self._lock:
            for player in list(self._guests)[: -self._max_guests]:
                if self._guests[player].adapter not in self._replies_with:
                    del self._guests[player]
            kept = self._learner, self._base, *self._guests.values()
            needed = {*self._replies_with, *(weights.adapter for weights in kept)}
            unused = [adapter for adapter in self._loaded if adapter not in needed]
            self._loaded = [adapter for adapter in self._loaded if adapter in needed]
        for adapter in unused:
            self._unload(adapter)
