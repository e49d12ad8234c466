"""Players: other weights than the learner's. Their sources are checked here without loading any weights."""

import functools
import hashlib
import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ragen.errors import ConfigError
from ragen.model.source import (
    ADAPTER_FILE,
    ADAPTER_WEIGHTS,
    OWN_BASE,
    Identity,
    ModelSource,
    fetch,
    is_random,
    read_object,
    stored_identity,
    tensor_shapes,
)
from ragen.settings.schema.models import at_revision

_VOCABULARY_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "added_tokens.json", "tokenizer_config.json")
_PLAIN_WEIGHTS = (".lora_A.weight", ".lora_B.weight")
_UNUSUAL_SETTINGS = ("layer_replication", "alora_invocation_tokens")


@dataclass(frozen=True)
class Player:
    """An opponent's weights: a whole model, perhaps with an adapter. It is all that a worker needs to load them."""

    number: int
    """Never used again for other weights, though a name or a folder may be."""
    source: ModelSource = field(compare=False)
    adapter: str | None = field(default=None, compare=False)
    lora_rank: int | None = field(default=None, compare=False)
    """The largest in a plain adapter. Any other may change its base, and so cannot share it."""


class PlayerFinder:
    """Checks that a path or a name can play in the run whose actor began as `start`, and makes a `Player` of it."""

    def __init__(self, start: ModelSource, max_length: int = 0) -> None:
        self._start = start
        self._max_length = max_length
        self._numbers = itertools.count(1)
        self._good_vocabularies: set[bytes] = set()

    def find(self, source: str | ModelSource | None) -> Player:
        if source is None:
            return Player(0, self._start)
        if isinstance(source, ModelSource):
            return Player(next(self._numbers), source)
        if is_random(source):
            raise ConfigError(f"{source} has no weights to load. The run's own start model is the source None.")
        pinned = at_revision(source, self._start.model.revisions)
        folder = Path(fetch(pinned, weights=False))
        if (folder / ADAPTER_FILE).is_file():
            return self._adapter(Path(fetch(pinned)))
        is_local = Path(source).expanduser().is_dir()  # the hub's weights are fetched when they are needed
        if is_local:
            _check_model_files(folder)
        self._check_vocabulary(folder, source)
        found = self._start.at(str(folder) if is_local else source, override_config={})
        self._check_positions(found)
        return Player(next(self._numbers), found)

    def _check_positions(self, source: ModelSource) -> None:
        from ragen.model.limits import positions_of  # slow to import

        if (positions := positions_of(source.model)) and positions < self._max_length:
            raise ConfigError(
                f"{source.model.path} has {positions} positions, and a context here may take {self._max_length}. "
                f"Lower actor_rollout_ref.rollout.max_model_len to {positions}, or choose another player."
            )

    def _adapter(self, folder: Path) -> Player:
        settings, names = read_object(folder / ADAPTER_FILE), tensor_shapes(folder / ADAPTER_WEIGHTS)
        if settings.get("peft_type") != "LORA" or not isinstance(settings.get("r"), int):
            raise ConfigError(f"{folder} is not a LoRA adapter. Merge it into its model, and give that model's folder.")
        base = self._base_of(folder, str(settings.get("base_model_name_or_path")))
        if (folder / "tokenizer_config.json").is_file():
            self._check_vocabulary(folder, str(folder))
        rank = max([settings["r"], *(settings.get("rank_pattern") or {}).values()])
        return Player(next(self._numbers), base, str(folder), rank if _is_plain(settings, names) else None)

    def _base_of(self, adapter: Path, named: str) -> ModelSource:
        """The start model or, where that is itself an adapter, a model under it."""
        wanted = stored_identity(adapter)
        local = adapter / OWN_BASE if (adapter / OWN_BASE).is_dir() else Path(named).expanduser()
        if wanted is None and local.is_dir():
            wanted = self._start.at(str(local)).identity()
        for source, identity in self._lineage:
            if identity == wanted or (wanted is None and _is_on_hub_as(named, source.model.path)):
                return source.as_base_of(adapter)
        if wanted is not None and "seed" in wanted:
            named = f"{wanted.get('path')}, as drawn with the trainer.seed and override_config of its own run"
        raise ConfigError(
            f"{adapter} is an adapter for another base model ({named}) than this run's ({self._start.model.path}). "
            "Set model_path to that model or to an adapter of it, or merge the two and give the whole model."
        )

    @functools.cached_property
    def _lineage(self) -> list[tuple[ModelSource, Identity]]:
        return [(source, source.identity()) for source in self._start.lineage()]

    @functools.cached_property
    def _vocabulary(self) -> dict[str, int]:
        return _vocabulary_of(self._start)

    def _check_vocabulary(self, folder: Path, source: str) -> None:
        """A tokenizer is slow to load, and a run's checkpoints all have the same files."""
        files = [folder / name for name in _VOCABULARY_FILES if (folder / name).is_file()]
        if not files:
            raise ConfigError(f"{source} has no tokenizer, so its tokens may not be this run's. Save its own there.")
        digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()
        if digest not in self._good_vocabularies and _vocabulary_of(self._start.at(str(folder))) != self._vocabulary:
            raise ConfigError(
                f"{source} has another tokenizer vocabulary than {self._start.model.path}, whose tokens every player "
                "reads. Choose a model of the same family, or reach this one through an API."
            )
        self._good_vocabularies.add(digest)


def _vocabulary_of(source: ModelSource) -> dict[str, int]:
    from ragen.model.tokenizer import load_tokenizer  # slow to import

    return load_tokenizer(source.model).get_vocab()


def _is_on_hub_as(name: str, path: str) -> bool:
    """Whether `path` is the hub's model `name`, or its place in the hub's cache."""
    return path.partition("@")[0] == name or f"models--{name.replace('/', '--')}" in Path(path).parts


def _is_plain(settings: dict[str, Any], tensor_names: Iterable[str]) -> bool:
    """Whether an adapter only adds one low-rank product to some linear layers."""
    keeps_base = settings.get("init_lora_weights", True) in (True, False, "gaussian")  # PiSSA and its like do not
    is_usual = not any(map(settings.get, _UNUSUAL_SETTINGS))
    return keeps_base and is_usual and all(name.endswith(_PLAIN_WEIGHTS) for name in tensor_names)


def _check_model_files(folder: Path) -> None:
    read_object(folder / "config.json")
    index = folder / "model.safetensors.index.json"
    shards = read_object(index).get("weight_map", {}).values() if index.is_file() else ["model.safetensors"]
    for shard in sorted(set(shards)):
        tensor_shapes(folder / shard)
