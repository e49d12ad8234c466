"""Makes a sweep of a Hydra multirun. Hydra expands and composes the jobs, and hands each over to be run later."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from omegaconf import DictConfig

from ragen.errors import ConfigError, RagenError
from ragen.settings.schema import Config
from ragen.settings.sweeps import in_own_folder, label_of, swept_values, with_lasting_name
from ragen.settings.validation import validate

if TYPE_CHECKING:
    from ragen.sweeps.job import Work
    from ragen.sweeps.sweep import SweepResult


class Multirun:
    def __init__(self, arguments: Sequence[str]) -> None:
        self._arguments = arguments
        self.jobs: dict[str, Config | RagenError] = {}

    def add(self, composed: DictConfig) -> None:
        """Call it inside Hydra's job."""
        swept = swept_values(self._arguments)
        name = label_of(swept) or "job"
        try:
            self.jobs[name] = in_own_folder(validate(with_lasting_name(composed, swept)), swept)
        except RagenError as error:
            self.jobs[name] = error

    def run(self, work: "Work", trains: bool, parallel: int, dry_run: bool) -> "SweepResult":
        from ragen.sweeps.sweep import Sweep, run_sweep  # every command imports this module

        usable = [job for job in self.jobs.values() if isinstance(job, Config)]
        if not usable:
            raise ConfigError("\n".join(dict.fromkeys(map(str, self.jobs.values()))))
        places = [Path(c.trainer.local_log_dir, c.trainer.experiment_name) if trains else c.output.dir for c in usable]
        folder = _shared_parent([Path(place).expanduser() for place in places])
        return run_sweep(Sweep(folder, self.jobs, work, trains), parallel, dry_run)


def _shared_parent(folders: Sequence[Path]) -> Path:
    parents = {folder.parent for folder in folders}
    return parents.pop() if len(parents) == 1 else Path(os.path.commonpath(map(Path.absolute, parents)))
