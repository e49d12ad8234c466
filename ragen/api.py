"""Training, evaluation and data export from a script or a notebook. The commands call these too.

Each imports what it needs once its config has loaded, so that `--help` and a mistyped key are answered at once.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ragen.settings.loading import explained, load_config
from ragen.settings.schema import Config
from ragen.settings.stored import register_checkpoint_config

if TYPE_CHECKING:
    from ragen.trainer.agent_trainer import TrainResult
    from ragen.trainer.data_export.process import ProcessResult
    from ragen.trainer.data_export.serve import ServeResult


def train(config_name: str = "base", overrides: Sequence[str] = ()) -> "TrainResult":
    """Do what `ragen train --config-name NAME OVERRIDES...` does. `config_name` may also be a YAML file's path."""
    return train_config(load_config(config_name, overrides))


def evaluate(config_name: str = "eval", overrides: Sequence[str] = ()) -> dict[str, float]:
    """Do what `ragen eval` does. `config_name` may also be a YAML file, or a run or checkpoint folder."""
    return evaluate_config(load_config(config_name, overrides))


def export(checkpoint: str | Path, destination: str | Path) -> None:
    """Do what `ragen export` does: write a run's checkpoint as a whole model, with any adapter merged in."""
    from ragen.trainer.exporting import export_model

    with explained():
        name = register_checkpoint_config(Path(checkpoint).expanduser())
    export_model(load_config(name), Path(destination).expanduser())


def process(config_name: str = "eval", overrides: Sequence[str] = ()) -> "ProcessResult":
    """Do what `ragen process` does: write scored groups to a file. `config_name` is as for `evaluate`."""
    return process_config(load_config(config_name, overrides))


def serve(config_name: str = "eval", overrides: Sequence[str] = ()) -> "ServeResult":
    """Do what `ragen serve` does: send scored groups to an Atropos hub. `config_name` is as for `evaluate`."""
    return serve_config(load_config(config_name, overrides))


def train_config(config: Config) -> "TrainResult":
    from ragen.trainer.preflight import preflight

    hardware = preflight(config, training=True)
    from ragen.trainer.agent_trainer import RayAgentTrainer  # after the checks, so that an error needs no torch

    return RayAgentTrainer(config, hardware).fit()


def evaluate_config(config: Config) -> dict[str, float]:
    from ragen.trainer.preflight import preflight

    hardware = preflight(config, training=False)
    from ragen.trainer.evaluation import run_evaluation

    return run_evaluation(config, hardware)


def process_config(config: Config) -> "ProcessResult":
    from ragen.trainer.data_export.process import run_process

    return run_process(config)


def serve_config(config: Config) -> "ServeResult":
    from ragen.trainer.data_export.serve import run_serve

    return run_serve(config)
