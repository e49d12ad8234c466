"""Gives each job of a Hydra sweep a run folder of its own."""

import re
from collections.abc import Sequence

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode

from ragen.seeds import derive_seed
from ragen.settings.schema import Config

MAX_LABEL = 100


def in_own_folder(config: Config, arguments: Sequence[str]) -> Config:
    """In a sweep, `config` moved to a subfolder named for its swept values, such as `adv_estimator-gae_seed-1`."""
    hydra = HydraConfig.get()
    if hydra.mode != RunMode.MULTIRUN:
        return config
    parser = OverridesParser.create()
    written = [argument for argument in arguments if argument.startswith("+")]
    written += [f"{key}={values}" for key, values in (hydra.sweeper.get("params") or {}).items()]
    swept = {override.key_or_group for override in parser.parse_overrides(written) if override.is_sweep_override()}
    if swept <= {"trainer.experiment_name"}:
        return config
    mine = [
        override for override in parser.parse_overrides(list(hydra.overrides.task)) if override.key_or_group in swept
    ]
    label = "_".join(f"{o.key_or_group.rpartition('.')[2]}-{o.get_value_element_as_str()}" for o in mine)
    # The name has to work on any file system, and unquoted in an override.
    safe = re.sub(r"[^\w.-]+", "", label)[:MAX_LABEL]
    safe += "" if safe == label else f"-{derive_seed(label) % 16**4:04x}"
    trainer = config.trainer.model_copy(update={"experiment_name": f"{config.trainer.experiment_name}/{safe}"})
    output = config.output.model_copy(update={"dir": f"{config.output.dir}/{safe}"})
    return config.model_copy(update={"trainer": trainer, "output": output})
