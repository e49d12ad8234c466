"""Finds the rows that an evaluated model was trained on, so that its score can leave them out."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ragen.env.data.locations import is_on_hub
from ragen.env.data.pool import Hashes
from ragen.errors import ConfigError, RagenError
from ragen.llm_agent.task_lists import TaskLists, data_of
from ragen.runtime.session import Trained
from ragen.settings.loading import load_config
from ragen.settings.schema import Config
from ragen.settings.stored import run_of

log = logging.getLogger(__name__)

_ABOUT_THE_RUNS_FILES = ("val_data_path", "val_split", "val_columns", "max_instances")


def with_training_data(config: Config) -> tuple[Config, Trained]:
    """The config to evaluate with, and the training rows of the model's run and of `es_manager.held_out_from`."""
    model, named = Path(config.actor_rollout_ref.model.path), config.es_manager.held_out_from
    if named and not _is_checkpoint(Path(named)):
        raise ConfigError(f"es_manager.held_out_from is {named}, which is no run or checkpoint. Correct the path.")
    tags, rows = config.es_manager.played_tags(training=False), list[Hashes]()
    checkpoints = {run_of(path): path for path in (model, Path(named or model)) if _is_checkpoint(path)}
    for checkpoint in checkpoints.values() if any(data_of(config, tag) for tag in tags) else ():
        run = _with_moved_files(load_config(str(checkpoint.absolute())), config)
        if named and checkpoint == Path(named):
            config = _with_named_files(config, run)
        rows += _training_rows(run, config)
    return config, lambda: np.concatenate(rows) if rows else None


def _is_checkpoint(path: Path) -> bool:
    return path.is_dir() and run_of(path) is not None


def _with_moved_files(run: Config, config: Config) -> Config:
    """Where a training file is gone and the evaluation names one of that name elsewhere, that is the same file."""
    given = (data_of(config, tag).get("data_path") for tag in config.es_manager.played_tags())
    by_name = {Path(path).name: path for path in given if path and Path(path).expanduser().exists()}
    for tag in run.es_manager.train_tags():
        for key, path in (run.custom_envs[tag].env_config or {}).items():
            is_local = key.endswith("path") and isinstance(path, str) and not is_on_hub(path)  # or one of its aliases
            if is_local and Path(path).name in by_name and not Path(path).expanduser().exists():
                run = _with_settings(run, tag, {key: by_name[Path(path).name]})
    return run


def _with_named_files(config: Config, run: Config) -> Config:
    """A `data_path` or a `split` in place of the run's is the data to score, whatever the run validated on."""
    for tag in run.custom_envs.keys() & set(config.es_manager.played_tags(training=False)):
        now, then = config.custom_envs[tag].env_config or {}, run.custom_envs[tag].env_config or {}
        is_alike = config.custom_envs[tag].env_type == run.custom_envs[tag].env_type
        new, old = data_of(config, tag), data_of(run, tag) if is_alike else {}
        if "data_path" in new and any(new.get(key) != old.get(key) for key in ("data_path", "split")):
            inherited = [key for key in _ABOUT_THE_RUNS_FILES if key in then and now.get(key) == then[key]]
            config = _with_settings(config, tag, dict.fromkeys(inherited))
    return config


def _training_rows(run: Config, config: Config) -> Iterator[Hashes]:
    """A file that cannot be read stops only an evaluation that would score it."""
    lists = TaskLists(run)
    scored = [data_of(config, tag) for tag in config.es_manager.played_tags(training=False)]
    for tag in run.es_manager.train_tags():
        own: dict[str, str] = {}
        try:
            if (own := data_of(run, tag)).get("data_path") and (rows := lists.trained_hashes([tag])) is not None:
                yield rows
        except RagenError as error:
            if {key: value for key, value in own.items() if key != "val_data_path"} in scored and own:
                raise
            log.warning("The tasks cannot be checked against the run's training data for %s. %s", tag, error)


def _with_settings(config: Config, tag: str, settings: dict[str, Any]) -> Config:
    return config.with_changes({"custom_envs": {tag: {"env_config": settings}}})
