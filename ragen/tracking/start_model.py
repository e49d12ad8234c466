"""Keeps the model that a run starts from, if it is another run's checkpoint: that run removes it as it goes on."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from ragen.model.origin import ModelSource, actor_seed
from ragen.model.source import START_MODEL
from ragen.settings.schema import Config
from ragen.settings.stored import checkpoints_in, run_of
from ragen.tracking.atomic_writes import atomic_folder, link_or_copy, remove_folder
from ragen.tracking.manifest import read_config


def keep_start_model(config: Config, run: Path) -> Config:
    """Put the model into `run`, and return the config that loads it from there."""
    source, kept = _borrowed(config), run / START_MODEL
    if source is None:
        return config
    if not _depends_on_kept(run):
        if kept.exists():  # from a start that failed, perhaps with another model
            remove_folder(kept)
        with atomic_folder(kept) as folder:
            shutil.copytree(source, folder, copy_function=link_or_copy, dirs_exist_ok=True)
    return _loading_from(kept, config)


def with_kept_model(config: Config, run: Path) -> Config:
    """The config that a resume of `run` will load its models with. It changes no file."""
    return _loading_from(run / START_MODEL, config) if _borrowed(config) and _depends_on_kept(run) else config


def start_of_checkpoints_run(config: Config) -> ModelSource | None:
    """Where the config's model is a checkpoint, the model that its run started from."""
    path = Path(config.actor_rollout_ref.model.path).expanduser()
    if not path.is_dir() or (run := run_of(path)) is None:
        return None
    stored = read_config(run)
    model, kept = stored["actor_rollout_ref"]["model"], run / START_MODEL
    origin = ModelSource(config.actor_rollout_ref.model).at(
        str(kept) if kept.is_dir() else model["path"],
        override_config=model["override_config"],
        base_dtype=model.get("base_dtype", "auto"),
    )
    return replace(origin, seed=actor_seed(stored["trainer"]["seed"]))


def _borrowed(config: Config) -> Path | None:
    path = Path(config.actor_rollout_ref.model.path).expanduser().resolve()
    is_checkpoint = path.name == "actor" and path.parent.name.startswith("global_step_")
    return path if is_checkpoint and (run_of(path) or not path.exists()) else None


def _depends_on_kept(run: Path) -> bool:
    return (run / START_MODEL).is_dir() and bool(checkpoints_in(run))


def _loading_from(kept: Path, config: Config) -> Config:
    roles: dict[str, Any] = {"actor_rollout_ref": config.actor_rollout_ref, "critic": config.critic}
    moved = {
        name: role.model_copy(update={"model": role.model.model_copy(update={"path": str(kept.absolute())})})
        for name, role in roles.items()
        if role.model.path == config.actor_rollout_ref.model.path
    }
    return config.model_copy(update=moved)
