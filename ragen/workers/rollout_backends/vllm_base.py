"""Gives each version of the actor to vLLM: as an adapter beside the last, by vLLM's own transfer, or as files."""

import contextlib
import itertools
import secrets
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from ragen.engine.gate import Gate
from ragen.engine.interface import Engine
from ragen.engine.policy_registry import WithFallback
from ragen.engine.vllm.adapters import AdapterCheck, AdapterLayout, convert_adapter
from ragen.engine.vllm.arrival import Checked, Delivery, Sums, WholeWeightsCheck, fingerprint_turns
from ragen.engine.vllm.engine import LiveWeights, Sample, VllmEngine
from ragen.engine.vllm.spans import Adapter
from ragen.errors import RagenError
from ragen.model.players import Player
from ragen.model.source import start_of
from ragen.model.tree import pack_turns
from ragen.settings.schema import Config
from ragen.workers.rollout_backends import CallAll, RolloutBackend
from ragen.workers.weight_transfer import Transfer


class VllmInstance(Checked, Protocol):
    """One vLLM: a replica in Ray, or a server."""

    @property
    def sample(self) -> Sample: ...
    def load_weights(self, folder: str) -> None: ...
    def load_adapter(self, adapter: Adapter) -> None: ...
    def unload_adapter(self, adapter: Adapter) -> None: ...
    def close(self) -> None: ...


M = TypeVar("M", bound=VllmInstance)
T = TypeVar("T")


class VllmBackend(RolloutBackend, Generic[M]):
    """What replicas in Ray and running servers share. The players that vLLM cannot hold go to `in_workers`."""

    def __init__(
        self, config: Config, instances: Sequence[M], call_all: CallAll, in_workers: Engine, training: bool
    ) -> None:
        from ragen.model.tokenizer import load_tokenizer  # slow to import, so it waits until the workers are loading

        model, rollout = config.actor_rollout_ref.model, config.actor_rollout_ref.rollout
        self.config, self.instances, self.call_all, self.training = config, instances, call_all, training
        self.transfer: Transfer | None = None
        """None sends weights as files."""
        self.largest_rank: int | None = model.lora_rank if training and model.lora_rank else None
        """Of the adapters that vLLM is known to take. None where it may not have the start model's weights."""
        self._run = secrets.token_hex(4)  # a server may have known other runs
        # The suffix has a killed run's files removed when it starts again.
        self.folder = _weights_dir(config, training) / f".vllm-{self._run}.partial"
        self._numbers = itertools.count(1)
        self._weights = LiveWeights(self._load_adapter, self._unload_adapter, rollout.max_loras)
        self._adapter_layout = AdapterLayout({}, {})
        self._adapter_check = AdapterCheck(instances, self.on_all, self._load_probe, self._unload_adapter)
        self._whole_check = WholeWeightsCheck(instances, self.on_all, self._trainers_fingerprint, self._advice)
        self._gate = Gate(VllmEngine([instance.sample for instance in instances], self._weights, load_tokenizer(model)))
        self.engine: WithFallback = WithFallback(self._gate, self._holds, in_workers)

    def publish(self, version: int) -> None:
        if self.config.actor_rollout_ref.model.lora_rank:
            self._publish_adapter(version)
            return
        weights = self._prepare(probe=False)  # before the gate closes, so that rollouts go on while files are written
        with self._gate.closed():
            self._whole_check.deliver(weights, self._prepare)
            self._weights.publish(version)

    def free_cache(self) -> None:
        """vLLM's cache has a fixed size, and makes way by itself. Those in the workers do not."""
        if self.engine.has_fallen_back and not self.config.trainer.max_lag:
            self.call_all("free_cache")

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(shutil.rmtree, self.folder, ignore_errors=True)
            for instance in self.instances:
                stack.callback(instance.close)

    def on_all(self, action: Callable[[M], T]) -> list[T]:
        threads = ThreadPoolExecutor(len(self.instances))
        try:
            return list(threads.map(action, self.instances))
        finally:
            threads.shutdown(wait=False)  # Ctrl-C does not wait for a replica that is starting

    def _find_layout(self, served: str | None) -> None:
        """Learn the names under which vLLM takes the weights of the model that it serves."""
        if self.training or self.largest_rank:
            self.call_all("publisher.find_layout", served)
        if self.largest_rank:
            self._adapter_layout = self.call_all("publisher.adapter_layout")[0]

    def _prepare(self, probe: bool) -> Delivery:
        if self.transfer is not None:
            return lambda: self._send_weights(probe)
        files = self._new_folder("weights")
        sent = self.call_all("publisher.write_weights", files, probe)[0]

        def load() -> Sums:
            self.on_all(lambda instance: instance.load_weights(str(files)))
            shutil.rmtree(files, ignore_errors=True)
            return sent

        return load

    def _send_weights(self, probe: bool) -> Sums:
        return self.call_all("publisher.send_weights", self.transfer, probe)[0]

    def _trainers_fingerprint(self) -> list[float]:
        """Every rank makes the same pass. The turns have one context, and so share one pack at any budget."""
        [[pack]] = pack_turns(fingerprint_turns(), budget=2**20)
        [(logprobs, _)] = self.call_all("score", "actor", [pack])[0]
        return logprobs[pack.places.argsort()].tolist()

    def _advice(self) -> str:
        """What to do about whole weights that did not arrive."""
        rollout = self.config.actor_rollout_ref.rollout
        other_way = "name=torch" if self.transfer is None else "weight_transfer=files"
        of_server = "Start the server again, with the model of model_path. If this repeats, set"
        return f"{of_server if rollout.name == 'vllm_server' else 'Set'} actor_rollout_ref.rollout.{other_way}."

    def _holds(self, player: Player) -> bool:
        """Whether vLLM can sample for this opponent, which must be the start model or a small enough adapter on it."""
        if self.largest_rank is None or player.source != start_of(self.config):
            return False
        return player.adapter is None or (player.lora_rank is not None and player.lora_rank <= self.largest_rank)

    def _publish_adapter(self, version: int) -> None:
        """Nothing waits: replies that have begun end with the adapter that they began with."""
        files = self._new_folder("adapter")
        self.call_all("publisher.export_actor", files)
        adapter = self._load_adapter(str(files))
        if adapter.path != str(files):
            shutil.rmtree(files, ignore_errors=True)
        with self._unloaded_on_failure(adapter):
            self._check_version(adapter)
        self._weights.publish(version, adapter)

    def _check_version(self, adapter: Adapter) -> None:
        self._adapter_check.check_version(adapter)

    def _load_adapter(self, folder: str) -> Adapter:
        """The learner's or a player's, from a folder in PEFT's format."""
        adapter = self._load_as_it_is(convert_adapter(Path(folder), self._new_folder("adapter"), self._adapter_layout))
        with self._unloaded_on_failure(adapter):
            self._adapter_check.check_kinds(adapter)
        return adapter

    def _load_probe(self, write: Callable[[Path], object]) -> Adapter:
        write(folder := self._new_folder("probe"))
        return self._load_as_it_is(folder)

    def _load_as_it_is(self, folder: Path) -> Adapter:
        number = next(self._numbers)
        adapter = Adapter(f"ragen-{self._run}-{number}", number, str(folder))
        with self._unloaded_on_failure(adapter):  # from those that took it
            self.on_all(lambda instance: instance.load_adapter(adapter))
        return adapter

    @contextlib.contextmanager
    def _unloaded_on_failure(self, adapter: Adapter) -> Iterator[None]:
        try:
            yield
        except RagenError:
            with contextlib.suppress(RagenError):
                self._unload_adapter(adapter)
            raise

    def _new_folder(self, kind: str) -> Path:
        """No name is used twice, so no cache of a file system or of vLLM can serve older weights."""
        return self.folder / f"{kind}-{next(self._numbers)}"

    def _unload_adapter(self, adapter: Adapter) -> None:
        for instance in self.instances:
            instance.unload_adapter(adapter)
        if Path(adapter.path).parent == self.folder:  # a player's files are not ours
            shutil.rmtree(adapter.path, ignore_errors=True)


def _weights_dir(config: Config, training: bool) -> Path:
    own = Path(config.trainer.local_log_dir, config.trainer.experiment_name) if training else config.output.dir
    return Path(config.actor_rollout_ref.rollout.weights_dir or own).expanduser().absolute()
