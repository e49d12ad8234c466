"""What a run's folder says of it: its settings, its metrics, and whether it has finished."""

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

from ragen.errors import DataError
from ragen.settings.dotted import dotted
from ragen.settings.stored import checkpoints_in, step_of
from ragen.tracking.inputs import Inputs
from ragen.tracking.manifest import read_config, read_manifest
from ragen.tracking.reading import read_metrics

INCIDENTAL = (
    *("trainer.seed", "trainer.*_name", "trainer.*_dir", "*.rollout.weights_dir", "output.*", "process.*", "serve.*"),
    *("trainer.logger*", "trainer.generations_*", "trainer.save_*", "trainer.max_actor_ckpt_to_keep"),
    *("trainer.launcher", "trainer.ray_address", "*.rollout.server_*", "system.*"),
    *("trainer.resume_mode", "trainer.accept_changes", "trainer.max_restarts", "trainer.*_timeout_s"),
)
"""The seed, and the keys that only say where a run happens and what it keeps."""


@dataclass(frozen=True)
class Record:
    path: Path
    config: dict[str, Any]
    lines: list[dict[str, Any]]
    inputs: Inputs

    @classmethod
    def read(cls, path: Path) -> "Record":
        manifest = read_manifest(path)
        try:
            record = cls(path, read_config(path), read_metrics(path), manifest.get("inputs", {}))
            _ = record.seed, record.name, record.settings, record.is_finished, record.digests
        except (KeyError, TypeError, AttributeError, OSError) as error:
            raise DataError(f"{path} is damaged ({error!r}). Restore its config.yaml and metrics.jsonl.") from None
        return record

    @property
    def seed(self) -> int:
        return int(self.config["trainer"]["seed"])

    @property
    def name(self) -> str:
        return self.config["trainer"]["experiment_name"].strip("/")

    @cached_property
    def settings(self) -> dict[str, Any]:
        return settings_of(self.config)

    @cached_property
    def digests(self) -> frozenset[str]:
        """Of its code and data, without the files that are its seed's own."""
        own_seed = re.compile(rf"seed-{self.seed}(?!\d)")
        files = (item for files in self.inputs.values() for item in files.items())
        return frozenset(digest for file, digest in files if not own_seed.search(file))

    @property
    def last_step(self) -> int:
        return self.lines[-1]["step"] if self.lines else 0

    @property
    def is_finished(self) -> bool:
        return self.has_finished(self.config)

    def has_finished(self, config: Mapping[str, Any]) -> bool:
        """Whether training with `config` has nothing left to do here."""
        trainer, saved = config["trainer"], checkpoints_in(self.path)
        if trainer["val_only"]:
            return bool(self.lines)
        # A step is logged just before its checkpoint counts.
        is_saved = not saved or trainer["save_freq"] <= 0 or step_of(saved[-1]) >= self.last_step
        return is_saved and (self.last_step >= trainer["total_training_steps"] or self._is_exhausted(config))

    def curve(self, metric: str) -> dict[int, float]:
        """By step. A value that was not finite is missing."""
        numbers = {line["step"]: line[metric] for line in self.lines if isinstance(line.get(metric), int | float)}
        return {step: value for step, value in numbers.items() if abs(value) <= sys.float_info.max}

    def _is_exhausted(self, config: Mapping[str, Any]) -> bool:
        """Whether it stopped early, because the filter kept nothing."""
        steps = config["actor_rollout_ref"]["rollout"]["rollout_filter_empty_stop_steps"]
        return [line.get("rollout/kept_groups") for line in self.lines[-steps:]].count(0) == steps


def settings_of(config: Mapping[str, Any]) -> dict[str, Any]:
    """The dotted keys of a stored config that all seeds of one experiment share."""
    settings = dict(dotted({**config, "custom_envs": _tags_in_use(config)}))
    own_seed = re.compile(rf"(?<=seed-){config['trainer']['seed']}(?!\d)")  # as in the path of a model to start from
    return {
        key: own_seed.sub("N", value) if isinstance(value, str) else value
        for key, value in settings.items()
        if not any(fnmatchcase(key, pattern) for pattern in INCIDENTAL) or ".env_config." in key
    }


def _tags_in_use(config: Mapping[str, Any]) -> dict[str, Any]:
    """The managers name each tag that is played, whether in a mix or in a curriculum's stage."""
    managers = repr(config["es_manager"])
    return {tag: entry for tag, entry in config["custom_envs"].items() if repr(tag) in managers}
