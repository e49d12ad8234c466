"""How far a job has come. Its run folder alone says so, and a sweep keeps no state of its own."""

from dataclasses import dataclass

from ragen.errors import ConfigError
from ragen.settings.resuming import other_settings
from ragen.settings.schema import Config
from ragen.settings.secrets import public_part
from ragen.settings.stored import checkpoints_in, step_of
from ragen.sweeps.records import Record, settings_of
from ragen.tracking.inputs import refuse_changes
from ragen.tracking.manifest import changed_settings
from ragen.tracking.run_folder import RunFolder


@dataclass(frozen=True)
class Progress:
    is_finished: bool
    description: str


def progress_of(config: Config) -> Progress:
    """Raises if the folder holds a run that this job can neither reuse nor continue."""
    run = RunFolder(config)
    record = Record.read(run.path) if (run.path / "run.json").exists() else None
    if record is not None and record.lines and (record.last_step or record.is_finished):
        _refuse_another_run(record, config)
        if record.has_finished(public_part(config)):
            refuse_changes(run.path, run.changed_inputs(), config, "move that folder away to run it again")
            lacks = " (it has no checkpoint)" * (not checkpoints_in(run.path))
            return Progress(True, f"finished at step {record.last_step}{lacks}{_changes_since(record, config)}")
    run.check()
    if saved := checkpoints_in(run.path):
        return Progress(False, f"to resume from step {step_of(saved[-1])}")
    if record is not None and record.last_step:
        return Progress(False, f"to start again: it reached step {record.last_step}, but has no checkpoint")
    return Progress(False, "to run")


def _refuse_another_run(record: Record, config: Config) -> None:
    changes = changed_settings(record.path, config)
    if record.last_step > (steps := config.trainer.total_training_steps):
        changes.append(f"it is at step {record.last_step}, and trainer.total_training_steps is now {steps}")
    if changes:
        raise ConfigError(
            f"{other_settings(record.path, changes)}\n"
            "To use it, restore them. To run the new ones, give the run or the sweep a new name, or move that folder."
        )


def _changes_since(record: Record, config: Config) -> str:
    """A run may resume on another engine or with lag, but whoever changed that should know that it was not redone."""
    now = settings_of(public_part(config))
    changed = [f"{key}={value}" for key, value in record.settings.items() if now.get(key) != value]
    return f", but with {', '.join(changed)}; move its folder to run it again" if changed else ""
