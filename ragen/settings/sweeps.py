"""Gives each job of a Hydra sweep a run folder of its own."""

import re
from collections.abc import Collection, Mapping, Sequence

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode

from ragen.seeds import derive_seed
from ragen.settings.schema import Config

MAX_LABEL = 100


def swept_values(arguments: Sequence[str]) -> dict[str, str]:
    """This job's value of each key that the sweep varies. Outside a sweep, there are none."""
    hydra = HydraConfig.get()
    if hydra.mode != RunMode.MULTIRUN:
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
    label = "_".join(f"{short_name(key, swept)}-{value}" for key, value in swept.items())
    # The name has to work on any file system, and unquoted in an override.
    safe = re.sub(r"[^\w.-]+", "", label)[:MAX_LABEL]
    safe += "" if safe == label else f"-{derive_seed(label) % 16**4:04x}"
    trainer = config.trainer.model_copy(update={"experiment_name": f"{config.trainer.experiment_name}/{safe}"})
    output = config.output.model_copy(update={"dir": f"{config.output.dir}/{safe}"})
    return config.model_copy(update={"trainer": trainer, "output": output})


def short_name(key: str, keys: Collection[str]) -> str:
    """The fewest last parts of `key` that no other of `keys` ends in."""
    parts = key.split(".")
    endings = (".".join(parts[-count:]) for count in range(1, len(parts)))
    return next((end for end in endings if sum(f".{other}".endswith(f".{end}") for other in keys) == 1), key)
