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
from ragen.engine.vllm.engine import Sample, VllmEngine, Weights
from ragen.engine.vllm.spans import Adapter
from ragen.errors import ConfigError
from ragen.model.source import ADAPTER_FILE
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
    """What replicas in Ray and running servers share."""

    def __init__(self, config: Config, members: Sequence[M], call_all: CallAll, training: bool) -> None:
        from ragen.model.tokenizer import load_tokenizer  # slow to import, so it waits until the workers are loading

        model = config.actor_rollout_ref.model
        self.config, self.members, self.call_all, self.training = config, members, call_all, training
        self.transfer: Transfer | None = None
        """None sends weights as files."""
        self._run = secrets.token_hex(4)  # a server may have known other runs
        # The suffix has a killed run's files removed when it starts again.
        self.folder = _weights_dir(config, training) / f".vllm-{self._run}.partial"
        self._numbers = itertools.count(1)
        self._adapters: list[Adapter] = []
        self._vllm = VllmEngine([member.sample for member in members], load_tokenizer(model))
        self.engine = Gate(self._vllm)

    def publish(self, version: int) -> None:
        if self.config.actor_rollout_ref.model.lora_rank:
            self._publish_adapter(version)
            return
        files = self.folder / f"v{version}"
        if self.transfer is None:
            self.call_all("export_actor", files)  # before the gate closes, so that rollouts go on meanwhile
        with self.engine.closed():
            if self.transfer is None:
                self.on_all(lambda member: member.load_weights(str(files)))
            else:
                self._send_weights()
            self._vllm.policy = Weights.new(version)
        shutil.rmtree(files, ignore_errors=True)

    def add_adapter(self, name: str, folder: Path) -> None:
        if not (self.training and self.config.actor_rollout_ref.model.lora_rank):
            raise ConfigError("Further adapters need a run that trains one, whose base model stays put. Set lora.rank.")
        if not (folder / ADAPTER_FILE).is_file():
            raise ConfigError(f"{folder} is not a LoRA adapter: it has no {ADAPTER_FILE}.")
        adapter = self._new_adapter(name)
        # vLLM reads an adapter again after it has given its slot to another, and a checkpoint may be gone by then.
        Path(adapter.path).mkdir(parents=True)
        for file in folder.glob("adapter_*"):
            shutil.copy(file, adapter.path)
        self._vllm.others[name] = self._load(adapter, version=0)
        self._retire_adapters()

    def free_cache(self) -> None:
        """vLLM's cache has a fixed size, and makes way by itself."""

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
        if not (can := all(self.call_all("has_stored_names"))):
            log.warning("This model's weights are laid out otherwise than in its files, so they reach vLLM as files.")
        return can

    def _send_weights(self) -> None:
        self.call_all("send_weights", self.transfer)

    def _publish_adapter(self, version: int) -> None:
        """Nothing waits: replies that have begun end with the adapter that they began with."""
        adapter = self._new_adapter(f"v{version}")
        self.call_all("export_actor", Path(adapter.path))
        self._vllm.policy = self._load(adapter, version)
        self._retire_adapters()

    def _new_adapter(self, label: str) -> Adapter:
        number = next(self._numbers)
        return Adapter(f"ragen-{self._run}-{number}-{label}", number, str(self.folder / f"adapter-{number}"))

    def _load(self, adapter: Adapter, version: int) -> Weights:
        self._adapters.append(adapter)
        self.on_all(lambda member: member.load_adapter(adapter))
        return Weights.new(version, adapter)

    def _retire_adapters(self, everything: bool = False) -> None:
        for adapter in [adapter for adapter in self._adapters if everything or not self._vllm.is_using(adapter)]:
            self._adapters.remove(adapter)
            for member in self.members:
                member.unload_adapter(adapter)
            shutil.rmtree(adapter.path, ignore_errors=True)


def _weights_dir(config: Config, training: bool) -> Path:
    own = Path(config.trainer.local_log_dir, config.trainer.experiment_name) if training else config.output.dir
    return Path(config.actor_rollout_ref.rollout.weights_dir or own).expanduser().absolute()
