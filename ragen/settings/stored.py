"""Uses a run's stored config, so that a checkpoint is evaluated with the prompts and tasks it was trained with."""

from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from ragen.errors import ConfigError

_NAME = "stored_run"


def register_checkpoint_config(path: Path) -> str:
    """Make a config from a run folder (its last checkpoint), a `global_step_N`, its `actor` or a league's member.

    Returns its name. It is laid over `base`, which supplies any key that is newer than the run.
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
    stored: Any = OmegaConf.load(run / "config.yaml")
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
    changes = {
        "defaults": ["base", "_self_"],
        "model_path": str(actor).replace("${", "\\${"),
        "actor_rollout_ref": {"model": model, "rollout": rollout},
        "trainer": {**place, "resume_mode": "auto", "resume_from_path": None},
    }
    ConfigStore.instance().store(_NAME, OmegaConf.merge(stored, changes))
    return _NAME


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
