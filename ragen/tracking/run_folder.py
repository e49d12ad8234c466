"""The run folder: a versioned format with no pickles, described in docs/run-folder.md."""

import contextlib
import importlib.metadata
import json
import os
import platform
import re
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from ragen.env.base import Mode
from ragen.errors import ConfigError
from ragen.rollout import Group
from ragen.settings.schema import Config
from ragen.settings.stored import checkpoints_in
from ragen.tracking.episodes import to_json, write_episodes, write_tokens, write_whole

FORMAT_VERSION = 1
_PACKAGES = ("ragen", "torch", "transformers", "ray", "hydra-core", "gymnasium", "numpy")
_SECRET = re.compile(r"api_?key|secret|password|(^|_)(auth|access|hf)_token$", re.IGNORECASE)


class RunFolder:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.path = Path(config.trainer.local_log_dir).expanduser() / config.trainer.experiment_name

    def check_unused(self) -> None:
        if (self.path / "run.json").exists():
            raise ConfigError(f"{self.path} already holds a run. Choose another trainer.experiment_name, or delete it.")
        existing = next(path for path in (self.path, *self.path.absolute().parents) if path.exists())
        if not existing.is_dir() or not os.access(existing, os.W_OK):
            raise ConfigError(
                f"Cannot create {self.path}: {existing} is not a writable folder. Set trainer.local_log_dir."
            )

    def create(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        manifest = {
            "format_version": FORMAT_VERSION,
            "project": self.config.trainer.project_name,
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "command": [_hide_in_argument(argument) for argument in sys.argv],
            "versions": {"python": platform.python_version(), **dict(_versions())},
        }
        try:
            with (self.path / "run.json").open("x", encoding="utf-8") as file:  # "x": two runs cannot both claim it
                json.dump(manifest, file, indent=2)
        except FileExistsError:
            self.check_unused()
        write_whole(self.path / "config.yaml", OmegaConf.to_yaml(_for_storage(self.config.model_dump())).encode())

    def log_metrics(self, step: int, metrics: Mapping[str, float]) -> None:
        with (self.path / "metrics.jsonl").open("a", encoding="utf-8") as file:
            file.write(to_json({"step": step, **metrics}) + "\n")

    def log_episodes(
        self, mode: Mode, step: int, groups: Sequence[Group], advantages: Mapping[int, Sequence[float]] | None = None
    ) -> None:
        """`advantages` has an entry for each episode that was trained on."""
        trainer = self.config.trainer
        if mode == "val" or (trainer.save_episodes_freq > 0 and step % trainer.save_episodes_freq == 0):
            file = self.path / "episodes" / f"{mode}_step_{step}.jsonl"
            write_tokens(file.with_suffix(".safetensors"), groups, advantages or {})
            write_episodes(file, groups, kept=advantages)
        if extra := trainer.rollout_data_dir if mode == "train" else trainer.validation_data_dir:
            write_episodes(Path(extra).expanduser() / f"{step}.jsonl", groups, kept=advantages)

    @contextlib.contextmanager
    def new_checkpoint(self, step: int) -> Iterator[Path]:
        """A folder to fill. It takes its name, and older checkpoints are removed, only once it is whole."""
        partial = self.path / f".global_step_{step}.partial"
        try:
            partial.mkdir()
            yield partial
            partial.rename(self.path / f"global_step_{step}")
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        if keep := self.config.trainer.max_actor_ckpt_to_keep:
            for old in checkpoints_in(self.path)[:-keep]:
                shutil.rmtree(old)


def _versions() -> Iterator[tuple[str, str]]:
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            yield package, importlib.metadata.version(package)


def _for_storage(value: Any) -> Any:
    """Without secrets, and with text that looks like an interpolation escaped, so that it loads as it was."""
    if isinstance(value, dict):
        return {k: _for_storage(v) for k, v in value.items() if not (isinstance(v, str) and _SECRET.search(str(k)))}
    if isinstance(value, list):
        return [_for_storage(item) for item in value]
    return value.replace("${", "\\${") if isinstance(value, str) else value


def _hide_in_argument(argument: str) -> str:
    key, _, value = argument.partition("=")
    hidden = _SECRET.search(key.rpartition(".")[2]) or any(map(_SECRET.search, re.findall(r"(\w+)\s*:", value)))
    return f"{key}=..." if hidden and value else argument
