"""A run's stored config, made ready for training to go on in the run's own folder."""

import re
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig, OmegaConf

from ragen.errors import ConfigError
from ragen.settings.dotted import dotted
from ragen.settings.paths import CONFIG_DIR
from ragen.settings.secrets import escaped
from ragen.settings.stored import checkpoints_in, read_stored, run_of, usable_config

_NAME = "resumed_run"


def register_run_config(path: Path) -> str:
    """Make a config that resumes the run at `path`, wherever it now lies, and return its name."""
    run = _run_to_resume(path)
    stored = usable_config(run)
    if OmegaConf.select(stored, "league.enable"):  # it knows its members by their paths, as they were written
        stored.league = read_stored(run)["league"]
    _link_again(stored)
    # Trackers know the run by its name, so it keeps that unless its folder has been renamed.
    name = Path(str(stored.trainer.get("experiment_name")))
    name = name if name.parts and run.parts[-len(name.parts) :] == name.parts else Path(run.name)
    place = {"local_log_dir": run.parents[len(name.parts) - 1], "experiment_name": name}
    trainer = {key: escaped(part.as_posix()) for key, part in place.items()} | {"resume_mode": "auto"}
    ConfigStore.instance().store(_NAME, OmegaConf.merge(stored, {"trainer": trainer}))
    return _NAME


def _run_to_resume(path: Path) -> Path:
    if (run := run_of(path)) is None or not path.is_dir():
        raise ConfigError(
            f"{path} is not a run folder. To start from a preset or a file, write --config-name {path}; "
            "to set a key, write key=value."
        )
    last = [folder for checkpoint in checkpoints_in(run)[-1:] for folder in (checkpoint, checkpoint / "actor")]
    if path.resolve() not in (run, *last):
        raise ConfigError(
            f"A run goes on from its last checkpoint, so give its folder, {run}. To branch from an earlier one, add "
            f"trainer.resume_from_path={run / 'global_step_N'} and another trainer.experiment_name."
        )
    return run


def _link_again(stored: DictConfig) -> None:
    """A stored config is resolved, so a key such as `micro_batch_size_per_gpu` would no longer feed any other."""
    for file in ("ppo_trainer.yaml", "base.yaml"):
        shipped: Any = OmegaConf.to_container(OmegaConf.load(CONFIG_DIR / file))
        for key, value in dotted(shipped):
            link = re.fullmatch(r"\$\{([\w.]+)\}", str(value))
            if link and OmegaConf.select(stored, key) == OmegaConf.select(stored, link[1]):
                OmegaConf.update(stored, key, value, merge=False)
