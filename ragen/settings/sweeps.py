"""Gives each job of a Hydra sweep a run folder of its own."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from ragen.seeds import derive_seed
from ragen.settings.schema import Config

MAX_LABEL = 100
_TIMESTAMP = "${timestamp:}"


def is_multirun() -> bool:
    return HydraConfig.get().mode == RunMode.MULTIRUN


def is_launched_here() -> bool:
    """False where a launcher plug-in, such as submitit, has sent this job to a process of its own."""
    return HydraConfig.get().launcher["_target_"].endswith(".BasicLauncher")


def swept_values(arguments: Sequence[str]) -> dict[str, str]:
    """This job's value of each key that the sweep varies. Outside a sweep, there are none."""
    hydra = HydraConfig.get()
    if not is_multirun():
        return {}
    parser = OverridesParser.create()
    written = [argument for argument in arguments if argument.startswith("+")]
    written += [f"{key}={values}" for key, values in (hydra.sweeper.get("params") or {}).items()]
    swept = {override.key_or_group for override in parser.parse_overrides(written) if override.is_sweep_override()}
    mine = parser.parse_overrides(list(hydra.overrides.task))
    return {o.key_or_group: o.get_value_element_as_str() for o in mine if o.key_or_group in swept}


def in_own_folder(config: Config, swept: Mapping[str, str]) -> Config:
    """`config` moved to a subfolder named for its swept values, such as `adv_estimator-gae_seed-1`."""
    if swept.keys() <= {"trainer.experiment_name"}:
        return config
    label = label_of(swept)
    trainer = config.trainer.model_copy(update={"experiment_name": f"{config.trainer.experiment_name}/{label}"})
    output = config.output.model_copy(update={"dir": f"{config.output.dir}/{label}"})
    return config.model_copy(update={"trainer": trainer, "output": output})


def label_of(swept: Mapping[str, str]) -> str:
    """It has to work as a name on any file system, and unquoted in an override."""
    label = "_".join(f"{short_name(key, swept)}-{value}" for key, value in swept.items())
    safe = re.sub(r"[^\w.-]+", "", label)[:MAX_LABEL]
    return safe if safe == label else f"{safe}-{derive_seed(label) % 16**4:04x}"


def with_lasting_name(composed: DictConfig, swept: Collection[str]) -> DictConfig:
    """Put a digest of the command where the name has the time, so that the same command finds its runs again.

    It leaves out the swept values and the number of steps, so that a sweep can be given more of either.
    """
    written: Any = OmegaConf.to_container(composed)
    name = written.get("trainer", {}).get("experiment_name")
    if isinstance(name, str) and _TIMESTAMP in name:
        hydra = HydraConfig.get()
        overrides = {typed.partition("=")[0].lstrip("+"): typed for typed in hydra.overrides.task}
        fixed = {typed for key, typed in overrides.items() if key not in {*swept, "trainer.total_training_steps"}}
        digest = derive_seed(Path(hydra.job.config_name or "").stem, *sorted(fixed), *swept) % 16**6
        composed.trainer.experiment_name = name.replace(_TIMESTAMP, f"sweep-{digest:06x}")
    return composed


def short_name(key: str, keys: Collection[str]) -> str:
    """The fewest last parts of `key` that no other of `keys` ends in."""
    parts = key.split(".")
    endings = (".".join(parts[-count:]) for count in range(1, len(parts)))
    return next((end for end in endings if sum(f".{other}".endswith(f".{end}") for other in keys) == 1), key)
