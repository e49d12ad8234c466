"""Gives each version of the actor to vLLM: as an adapter beside the last, by vLLM's own transfer, or as files."""

import contextlib
import itertools
import logging
import secrets
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from ragen.engine.gate import Gate
from ragen.engine.interface import Engine
from ragen.engine.roster import WithFallback
from ragen.engine.vllm.engine import Sample, VllmEngine
from ragen.engine.vllm.spans import Adapter
from ragen.engine.vllm.weights import LiveWeights
from ragen.errors import ConfigError
from ragen.model.origin import start_of
from ragen.model.players import Player
from ragen.settings.schema import Config
from ragen.workers.samplers.interface import CallAll
from ragen.workers.weight_transfer import Transfer

log = logging.getLogger(__name__)


class Member(Protocol):
    """One vLLM, wherever it runs."""

    @property
    def sample(self) -> Sample: ...
    def load_weights(self, folder: str) -> None: ...
    def load_adapter(self, adapter: Adapter) -> None: ...
    def unload_adapter(self, adapter: Adapter) -> None: ...
    def close(self) -> None: ...


M = TypeVar("M", bound=Member)


class VllmSampler(Generic[M]):
    """What replicas in Ray and running servers share. The players that vLLM cannot hold go to `in_workers`."""

    def __init__(
        self, config: Config, members: Sequence[M], call_all: CallAll, in_workers: Engine, training: bool
    ) -> None:
        from ragen.model.tokenizer import load_tokenizer  # slow to import, so it waits until the workers are loading

        model, rollout = config.actor_rollout_ref.model, config.actor_rollout_ref.rollout
        self.config, self.members, self.call_all, self.training = config, members, call_all, training
        self.transfer: Transfer | None = None
        """None sends weights as files."""
        self.largest_rank: int | None = model.lora_rank if training and model.lora_rank else None
        """Of the adapters that vLLM is known to take. None where it may not have the start model's weights."""
        self._run = secrets.token_hex(4)  # a server may have known other runs
        # The suffix has a killed run's files removed when it starts again.
        self.folder = _weights_dir(config, training) / f".vllm-{self._run}.partial"
        self._numbers = itertools.count(1)
        self._weights = LiveWeights(self._load_adapter, self._unload_adapter, rollout.max_loras)
        self._gate = Gate(VllmEngine([member.sample for member in members], self._weights, load_tokenizer(model)))
        self.engine = WithFallback(self._gate, self._holds, in_workers)

    def publish(self, version: int) -> None:
        if self.config.actor_rollout_ref.model.lora_rank:
            self._publish_adapter(version)
            return
        files = self.folder / f"v{version}"
        if self.transfer is None:
            self.call_all("publisher.export_actor", files)  # before the gate closes, so that rollouts go on meanwhile
        with self._gate.closed():
            if self.transfer is None:
                self.on_all(lambda member: member.load_weights(str(files)))
            else:
                self._send_weights()
            self._weights.publish(version)
        shutil.rmtree(files, ignore_errors=True)

    def free_cache(self) -> None:
        """vLLM's cache has a fixed size, and makes way by itself. Those in the workers do not."""
        if self.engine.has_fallen_back and not self.config.trainer.max_lag:
            self.call_all("free_cache")

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(shutil.rmtree, self.folder, ignore_errors=True)
            for member in self.members:
                stack.callback(member.close)

    def on_all(self, action: Callable[[M], object]) -> None:
        threads = ThreadPoolExecutor(len(self.members))
        try:
            list(threads.map(action, self.members))
        finally:
            threads.shutdown(wait=False)  # Ctrl-C does not wait for a replica that is starting

    def _can_send_directly(self) -> bool:
        """Whether whole weights can go by vLLM's own transfer, which takes them under their names in memory."""
        if not self.training or self.config.actor_rollout_ref.model.lora_rank:
            return False
        if not (can := all(self.call_all("publisher.has_stored_names"))):
            log.warning("This model's weights are laid out otherwise than in its files, so they reach vLLM as files.")
        return can

    def _send_weights(self) -> None:
        self.call_all("publisher.send_weights", self.transfer)

    def _holds(self, player: Player) -> bool:
        if self.largest_rank is None or player.origin != start_of(self.config):
            return False
        return player.adapter is None or (player.lora_rank is not None and player.lora_rank <= self.largest_rank)

    def _publish_adapter(self, version: int) -> None:
        """Nothing waits: replies that have begun end with the adapter that they began with."""
        files = self.folder / f"adapter-{next(self._numbers)}"
        self.call_all("publisher.export_actor", files)
        self._weights.publish(version, self._load_adapter(str(files)))

    def _load_adapter(self, folder: str) -> Adapter:
        number = next(self._numbers)
        adapter = Adapter(f"ragen-{self._run}-{number}", number, folder)
        try:
            self.on_all(lambda member: member.load_adapter(adapter))
        except ConfigError:
            self._unload_adapter(adapter)  # from those that took it
            raise
        return adapter

    def _unload_adapter(self, adapter: Adapter) -> None:
        for member in self.members:
            member.unload_adapter(adapter)
        if Path(adapter.path).parent == self.folder:  # a player's files are not ours
            shutil.rmtree(adapter.path, ignore_errors=True)


def _weights_dir(config: Config, training: bool) -> Path:
    own = Path(config.trainer.local_log_dir, config.trainer.experiment_name) if training else config.output.dir
    return Path(config.actor_rollout_ref.rollout.weights_dir or own).expanduser().absolute()
