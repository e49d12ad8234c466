"""Where a model's weights come from, and how to tell that an adapter was trained on them."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ragen.algo.registry import uses_critic
from ragen.errors import ConfigError
from ragen.model.source import ADAPTER_FILE, OWN_BASE, base_of_adapter, fetch, fetch_config, is_on_hub, is_random
from ragen.seeds import derive_seed
from ragen.settings.schema import Config
from ragen.settings.schema.models import ModelConfig

BASE_FILE = "base_identity.json"
"""Inside an adapter's folder, the identity of the model that it was trained on, and how that was loaded."""
_SAMPLES, _SAMPLE_BYTES = 64, 4096

Identity = dict[str, Any]
"""The same for the same weights, wherever they lie: a digest of their files, or all that is needed to draw them."""


@dataclass(frozen=True)
class ModelSource:
    model: ModelConfig
    seed: int = 0
    """Draws the weights of a `random:` model."""

    def at(self, path: str, **changes: Any) -> "ModelSource":
        """Another model, as it is stored."""
        return ModelSource(self.model.model_copy(update={"path": path, "base_dtype": "auto", **changes}))

    def as_base_of(self, adapter: Path) -> "ModelSource":
        """This model as `adapter` was trained on it. An adapter learns its base's rounding, and is wrong without it."""
        base_dtype = "nf4" if _read_base_file(adapter).get("base_dtype") == "nf4" else "auto"
        return ModelSource(self.model.model_copy(update={"base_dtype": base_dtype}), self.seed)

    def base(self) -> "ModelSource | None":
        """If this is an adapter, the model that it belongs on."""
        if (path := base_of_adapter(self.model.source)) is None:
            return None
        adapter = Path(fetch_config(self.model.source))
        stored = _read_base_file(adapter)
        if is_random(path) and "seed" in stored:
            drawn = self.at(path, override_config=stored["override_config"])
            return ModelSource(drawn.model, stored["seed"]).as_base_of(adapter)
        if is_on_hub(path) and "@" not in path and "digest" in stored:  # an adapter that stored no revision
            path = _cached_revision(path, stored["digest"]) or path
        changes = stored.get("override_config", {}) if "digest" in stored else {}
        return self.at(path, override_config=changes | self.model.override_config).as_base_of(adapter)

    def check_is_base_of(self, adapter: Path) -> None:
        """An adapter fits any model of its base's shape, and on another it would give wrong results in silence."""
        wanted = stored_identity(adapter)
        if wanted is None or "digest" not in wanted or wanted == self.identity():
            return
        name = self.model.path.partition("@")[0]
        fetching = f"Fetch the revision that it was trained on: hf download {name} --revision COMMIT."
        raise ConfigError(
            f"The weights of {self.model.source} are not those that the adapter {adapter} was trained on. "
            f"{fetching if is_on_hub(name) else 'Restore them.'} If they have only been saved in another form, "
            f'remove "digest" from {adapter / BASE_FILE}.'
        )

    def lineage(self) -> list["ModelSource"]:
        """This model, and each one that lies under it."""
        base = self.base()
        return [self, *(base.lineage() if base else [])]

    def identity(self) -> Identity:
        if is_random(self.model.path):
            return {"path": self.model.path, "override_config": self.model.override_config, "seed": self.seed}
        folder = Path(fetch(self.model.source))
        is_own_base = folder.name == OWN_BASE and (folder.parent / ADAPTER_FILE).is_file()
        return (stored_identity(folder.parent) if is_own_base else None) or {"digest": _digest(folder)}

    def write_identity(self, adapter: Path) -> None:
        changes: Identity = {"base_dtype": "nf4"} if self.model.base_dtype == "nf4" else {}
        changes |= {"override_config": self.model.override_config} if self.model.override_config else {}
        (adapter / BASE_FILE).write_text(json.dumps(changes | self.identity(), indent=2))


def start_of(config: Config) -> ModelSource:
    """The model that a run's actor starts from."""
    return ModelSource(config.actor_rollout_ref.model, actor_seed(config.trainer.seed))


def models_of(config: Config, training: bool) -> list[ModelConfig]:
    """Those whose weights a run loads: the actor's, and the critic's if it has one."""
    actor: list[ModelConfig] = [config.actor_rollout_ref.model] * config.loads_model(training)
    return actor + [config.critic.model] * (training and uses_critic(config))


def actor_seed(trainer_seed: int) -> int:
    return derive_seed("actor", trainer_seed)


def stored_identity(adapter: Path) -> Identity | None:
    """That of the adapter's base. Other tools store none."""
    stored = _read_base_file(adapter)
    keys = ("path", "override_config", "seed") if "seed" in stored else ("digest",)
    return {key: stored[key] for key in keys if key in stored} or None


def _cached_revision(name: str, digest: str) -> str | None:
    """The hub's model at the commit whose weights have `digest`, if this machine has had it."""
    from huggingface_hub.constants import HF_HUB_CACHE

    snapshots = Path(HF_HUB_CACHE).glob(f"models--{name.replace('/', '--')}/snapshots/*")
    return next((f"{name}@{folder.name}" for folder in sorted(snapshots) if _digest(folder) == digest), None)


def _read_base_file(adapter: Path) -> dict[str, Any]:
    return read_object(adapter / BASE_FILE) if (adapter / BASE_FILE).is_file() else {}


def read_object(file: Path) -> dict[str, Any]:
    try:
        content = json.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise ConfigError(f"{file} is damaged ({error}). Copy or download it again.") from None
    if not isinstance(content, dict):
        raise ConfigError(f"{file} is damaged (it holds no JSON object). Copy or download it again.")
    return content


def _digest(folder: Path) -> str:
    """Of samples from all along the weights, which is quick at any size. Training changes nearly all of them."""
    digest = hashlib.sha256()
    for path in sorted(folder.glob("*.safetensors")) or sorted(folder.glob("*.bin")):
        size = path.stat().st_size
        with path.open("rb") as file:
            for sample in range(_SAMPLES):
                file.seek(size * sample // _SAMPLES)
                digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()
