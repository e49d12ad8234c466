"""Reads a run's folder, and turns its stored config back into one that Hydra can compose.

`register_checkpoint_config` is for evaluating a checkpoint with the prompts and tasks that it was trained with, and
`register_run_config` is for resuming the run. Each stores its config in Hydra's `ConfigStore`, and returns the name.
"""

import contextlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig, OmegaConf

from ragen.errors import ConfigError, DataError
from ragen.plugins import make_importable
from ragen.settings.dotted import dotted
from ragen.settings.presets import CONFIG_DIR
from ragen.settings.schema.models import RANDOM, at_revision
from ragen.settings.secrets import SECRETS_FILE, comparable, escaped, revealed
from ragen.settings.user_paths import anchored

BEST = "best"
"""The folder of a run's best checkpoint, and the key of its record in a checkpoint's state."""
_CHECKPOINT_CONFIG, _RUN_CONFIG = "stored_run", "resumed_run"


def register_checkpoint_config(path: Path, plays: bool = True) -> str:
    """Make a config from a run folder (its last checkpoint), a `global_step_N`, its `actor` or a league's member.

    Returns its name. It is laid over `base`, which supplies any key that is newer than the run. With
    `plays=False`, as for an export, it needs none of the run's credentials and environment variables.
    """
    run = run_of(path)
    if run is None:
        raise ConfigError(
            f"{path} is not a run folder or a checkpoint inside one. "
            f"To use any other model, write model_path={path}; after a run folder, that uses the run's tasks."
        )
    if path.resolve() == run:
        if not (saved := checkpoints_in(path)):
            raise ConfigError(f"{path} has no checkpoint yet. A run saves one every trainer.save_freq steps.")
        path = saved[-1]
    actor = path if path.resolve().name == "actor" or path.resolve().parent == run / "league" else path / "actor"
    if not actor.is_dir():
        raise ConfigError(f"There is no {actor}. The run has: {', '.join(p.name for p in checkpoints_in(run))}.")
    stored = usable_config(run, plays)
    # One worker on this machine evaluates, wherever the run was trained.
    rollout: dict[str, Any] = {
        "replicas": None,
        "tensor_model_parallel_size": 1,
        "server_urls": [],
        "weights_dir": None,
    }
    if OmegaConf.select(stored, "actor_rollout_ref.rollout.name") == "vllm_server":
        rollout["name"] = "auto"
    place = {"n_gpus_per_node": 1, "nnodes": 1, "ray_address": None, "max_lag": 0, "memory_gb": None}
    # An adapter is merged as it loads, into its base as it was trained on.
    model: dict[str, Any] = {"path": "${model_path}", "lora_rank": 0, "base_dtype": "auto"}
    if (actor / "tokenizer_config.json").is_file():  # the template was saved with it
        model["custom_chat_template"] = None
    if str(OmegaConf.select(stored, "actor_rollout_ref.model.path")).startswith(RANDOM):
        # A checkpoint has its shape saved with it, and a model that is given in its place keeps its own.
        model["random_shape"] = stored.actor_rollout_ref.model.pop("override_config", None)
    pins = pins_of(run).as_settings(OmegaConf.select(stored, "agent_proxy.memory.encoder"))
    changes = {
        "model_path": escaped(str(actor)),
        "actor_rollout_ref": {"model": model, "rollout": rollout},
        "es_manager": {"held_out_from": escaped(str(actor.absolute()))},
        "trainer": {**place, "resume_mode": "auto", "resume_from_path": None},
    }
    ConfigStore.instance().store(_CHECKPOINT_CONFIG, OmegaConf.merge(stored, changes, pins))
    return _CHECKPOINT_CONFIG


def register_run_config(path: Path) -> str:
    """Make a config that resumes the run at `path`, wherever it now lies, and return its name."""
    run = _run_to_resume(path)
    stored = usable_config(run)
    if OmegaConf.select(stored, "league.enable"):  # members are named by their paths, so keep those as written
        stored.league = read_stored(run)["league"]
    _restore_links(stored)
    # Trackers know the run by its name, so it keeps that unless its folder has been renamed.
    name = Path(str(stored.trainer.get("experiment_name")))
    name = name if name.parts and run.parts[-len(name.parts) :] == name.parts else Path(run.name)
    place = {"local_log_dir": run.parents[len(name.parts) - 1], "experiment_name": name}
    trainer = {key: escaped(part.as_posix()) for key, part in place.items()} | {"resume_mode": "auto"}
    ConfigStore.instance().store(_RUN_CONFIG, OmegaConf.merge(stored, {"trainer": trainer}))
    return _RUN_CONFIG


def register_run_settings(run: Path) -> str:
    """Make a config of the run's `config.yaml`, from which to start another run, and return its name."""
    stored = usable_config(run)
    _restore_links(stored)
    ConfigStore.instance().store(_RUN_CONFIG, stored)
    return _RUN_CONFIG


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


def _restore_links(stored: DictConfig) -> None:
    """Put back the `${...}` links that storing resolved, so that overriding `model_path`, say, still has effect."""
    for file in ("ppo_trainer.yaml", "base.yaml"):
        shipped: Any = OmegaConf.to_container(OmegaConf.load(CONFIG_DIR / file))
        for key, value in dotted(shipped):
            link = re.fullmatch(r"\$\{([\w.]+)\}", str(value))
            if link and OmegaConf.select(stored, key) == OmegaConf.select(stored, link[1]):
                OmegaConf.update(stored, key, value, merge=False)


def usable_config(run: Path, plays: bool = True) -> DictConfig:
    """The run's config over `base`, with its credentials, and with paths that lead where they did when it started."""
    stored = read_stored(run)
    stored = revealed(stored, read_secrets(run).get("values", {})) if plays else comparable(stored)
    folders = start_folders(run, stored)
    for folder in folders:
        make_importable(Path(folder))
    stored = anchored(stored, ["" if Path(folder) == Path.cwd() else folder for folder in folders])
    stored["trainer"]["accept_changes"] = False  # the user gave it for one start only
    return OmegaConf.create(stored | {"defaults": ["base", "_self_"]})


def start_folders(run: Path, stored: Mapping[str, Any]) -> list[str]:
    """Where the run's relative paths may start from: beside it, if its project has moved, or where it was started."""
    place = Path(str(stored["trainer"].get("local_log_dir")), str(stored["trainer"].get("experiment_name")))
    depth, run = len(place.parts), run.resolve()
    folders = [str(run.parents[depth - 1])] if not place.is_absolute() and run.parts[-depth:] == place.parts else []
    with contextlib.suppress(DataError, LookupError, TypeError):  # format 1 does not say
        manifest = read_json(run / "run.json")
        starts = [manifest, *manifest.get("resumes", ())]
        folders += [str(start["working_folder"]) for start in reversed(starts) if "working_folder" in start]
    return list(dict.fromkeys(folders))


def read_stored(run: Path) -> dict[str, Any]:
    with _reading(run / "config.yaml"):
        content: Any = OmegaConf.to_container(OmegaConf.load(run / "config.yaml"))
        if not isinstance(content, dict) or not isinstance(content.get("trainer"), dict):
            raise ValueError("it has no trainer section")
        return content


def read_secrets(run: Path) -> dict[str, Any]:
    """The run's `secrets.json`, or an empty dict for a user who may not read it."""
    return read_json(run / SECRETS_FILE, "values", "digests") if os.access(run / SECRETS_FILE, os.R_OK) else {}


def read_json(file: Path, *keys: str) -> dict[str, Any]:
    """A JSON object that has `keys`."""
    with _reading(file):
        content = json.loads(file.read_bytes())
        if not isinstance(content, dict) or not content.keys() >= set(keys):
            raise ValueError(f"it should have {', '.join(keys)}")
        return content


@contextlib.contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        cause = str(error).splitlines()[0]
        raise DataError(f"{file} is missing or damaged ({cause}). Restore it, or start a new run.") from None


def run_of(path: Path) -> Path | None:
    """The run folder that `path` is, or is a checkpoint of."""
    path = path.resolve()
    return next((folder for folder in (path, *path.parents[:2]) if (folder / "run.json").is_file()), None)


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("global_step_"))


def checkpoints_in(run: Path) -> list[Path]:
    """A run's `global_step_N` folders, oldest first."""
    steps = (path.name.removeprefix("global_step_") for path in run.glob("global_step_*"))
    return [run / f"global_step_{step}" for step in sorted(filter(str.isdigit, steps), key=int)]


def is_named_as_checkpoint(folder: Path) -> bool:
    return folder.name == BEST or folder.name.startswith("global_step_")


def kept_checkpoints(run: Path) -> list[Path]:
    """`checkpoints_in(run)`, and last its best one."""
    return [*checkpoints_in(run), *run.glob(BEST)]


def why_stopped_early(trainer: Mapping[str, Any], metrics: Mapping[str, Any]) -> str | None:
    """Why a run with these `trainer` settings ends at the step with these metrics, whatever its number."""
    if trainer.get("patience") and (since := metrics.get("best/validations_since", 0)) >= trainer["patience"]:
        return f"{since} validations in a row have not beaten the best. To go on, raise trainer.patience."
    if trainer.get("total_epochs") and metrics.get("train/epoch", 0) >= trainer["total_epochs"]:
        return f"it has made {metrics['train/epoch']:.3g} passes over its data. To go on, raise trainer.total_epochs."
    return None


class Pins(NamedTuple):
    """What a run looked up when it began: the date for its chat template, and the commits of its models on the hub.

    They are kept in `run.json` and not in `config.yaml`, so that the run's command and its other seeds still match it.
    """

    template_date: str | None
    revisions: dict[str, str]

    def as_settings(self, encoder: str | None) -> dict[str, Any]:
        """The keys that hold a config to these. `encoder` is its `agent_proxy.memory.encoder`."""
        memory = {"encoder": at_revision(encoder, self.revisions)} if encoder else {}
        return {
            "actor_rollout_ref": {"model": self._asdict()},
            "critic": {"model": {"revisions": self.revisions}},
            "agent_proxy": {"memory": memory},
        }


def pins_of(run: Path) -> Pins:
    """If the run recorded no date, this gives the local date of its first start."""
    try:
        manifest = json.loads((run / "run.json").read_bytes())
        day, created = manifest.get("template_date"), manifest.get("created")
        if day is None and created is not None:
            day = datetime.fromisoformat(created).astimezone().date().isoformat()
        return Pins(day, dict(manifest.get("revisions", {})))
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise DataError(f"{run / 'run.json'} is missing or damaged ({error}). Restore it.") from None
