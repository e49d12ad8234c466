"""Gives each job of a Hydra sweep a run folder of its own."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, Override, RangeSweep
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from ragen.errors import ConfigError
from ragen.seeds import derive_seed
from ragen.settings.schema import Config
from ragen.settings.secrets import hidden_argument

MAX_JOBS = 10_000
MAX_LABEL = 100
MAX_LABEL_BYTES = 230
_TIMESTAMP = "${timestamp:}"
_NOT_IN_NAME = ("trainer.total_training_steps", "trainer.accept_changes")


def check_grid_size(overrides: Sequence[str]) -> None:
    """Before Hydra lists every combination in memory. A sweeper that searches tries only some of them."""
    parsed, jobs = OverridesParser.create().parse_overrides(list(overrides)), 1.0
    for value in (override.value() for override in parsed):
        if isinstance(value, ChoiceSweep):
            jobs *= len(value.list)
        elif isinstance(value, RangeSweep) and value.start is not None and value.stop is not None:
            jobs *= max(1, (value.stop - value.start) / value.step) if value.step else math.inf
    if jobs > MAX_JOBS and not any(override.key_or_group == "hydra/sweeper" for override in parsed):
        raise ConfigError(
            f"That grid has {jobs:,.0f} jobs, and a sweep may have {MAX_JOBS:,}. Give fewer values, or search among "
            "them with hydra/sweeper=optuna."
        )


def is_multirun() -> bool:
    return HydraConfig.get().mode == RunMode.MULTIRUN


def has_plug_in() -> bool:
    """Whether this is a search, or a launcher plug-in such as submitit has sent this job to a process of its own."""
    return is_search() or (is_multirun() and not HydraConfig.get().launcher["_target_"].endswith(".BasicLauncher"))


def is_search() -> bool:
    """Whether a sweeper plug-in, such as Optuna's, chooses the jobs."""
    return is_multirun() and not HydraConfig.get().sweeper["_target_"].endswith(".BasicSweeper")


def swept_values(overrides: Sequence[str]) -> dict[str, str]:
    """This job's value of each key that the sweep varies: all but those to which the user gave one value."""
    hydra, parser = HydraConfig.get(), OverridesParser.create()
    params = [f"{key}={values}" for key, values in (hydra.sweeper.get("params") or {}).items()]
    written = parser.parse_overrides([*overrides, *params])
    fixed = set(map(_key, written)) - {_key(override) for override in written if override.is_sweep_override()}
    mine = parser.parse_overrides(list(hydra.overrides.task))
    return {_key(override): override.get_value_element_as_str() for override in mine if _key(override) not in fixed}


def _key(override: Override) -> str:
    return override.get_key_element().lstrip("+~")


def in_own_folder(config: Config, label: str) -> Config:
    """`config` moved to a subfolder."""
    trainer = config.trainer.model_copy(update={"experiment_name": f"{config.trainer.experiment_name}/{label}"})
    output = config.output.model_copy(update={"dir": f"{config.output.dir}/{label}"})
    return config.model_copy(update={"trainer": trainer, "output": output})


def label_of(swept: Mapping[str, str]) -> str:
    """Such as `adv_estimator-gae_seed-1`. It has to work as a name on any file system, and unquoted in an override."""
    shown = {key: _without_credentials(key, value) for key, value in swept.items()}
    label = "_".join(f"{short_name(key, swept)}-{value}" for key, value in shown.items())
    safe = cut_to_bytes(re.sub(r"[^\w.-]+", "", label)[:MAX_LABEL], MAX_LABEL_BYTES)
    return safe if safe == label else f"{safe}-{derive_seed(label) % 16**4:04x}"


def cut_to_bytes(name: str, limit: int) -> str:
    """File systems limit a name's length in bytes. A character that the limit would split is dropped."""
    return name.encode()[:limit].decode(errors="ignore")


def _without_credentials(key: str, value: str) -> str:
    is_plain = hidden_argument(f"{key}={value}") == f"{key}={value}"
    return value if is_plain else f"{derive_seed(value) % 16**4:04x}"


def with_lasting_name(composed: DictConfig, swept: Collection[str]) -> DictConfig:
    """Put a digest of the command where the name has the time, so that the same command finds its runs again.

    It leaves out the swept values and the number of steps, so that a sweep can be given more of either.
    """
    written: Any = OmegaConf.to_container(composed)
    name = written.get("trainer", {}).get("experiment_name")
    if isinstance(name, str) and _TIMESTAMP in name:
        hydra = HydraConfig.get()
        overrides = {typed.partition("=")[0].lstrip("+"): typed for typed in hydra.overrides.task}
        fixed = {typed for key, typed in overrides.items() if key not in {*swept, *_NOT_IN_NAME}}
        digest = derive_seed(Path(hydra.job.config_name or "").stem, *sorted(fixed), *swept) % 16**6
        composed.trainer.experiment_name = name.replace(_TIMESTAMP, f"sweep-{digest:06x}")
    return composed


def short_name(key: str, keys: Collection[str]) -> str:
    """The fewest last parts of `key` that no other of `keys` ends in."""
    parts = key.split(".")
    endings = (".".join(parts[-count:]) for count in range(1, len(parts)))
    return next((end for end in endings if sum(f".{other}".endswith(f".{end}") for other in keys) == 1), key)
