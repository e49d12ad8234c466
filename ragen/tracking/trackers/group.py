"""A run's trackers, as the trainer sees them."""

import contextlib
import importlib.util
import json
import logging
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any, NamedTuple, Self

from ragen.errors import ConfigError
from ragen.rollout import Group
from ragen.settings.schema import Config
from ragen.settings.secrets import public_part
from ragen.tracking.atomic_writes import write_atomically
from ragen.tracking.reading import read_metrics
from ragen.tracking.trackers.client import Ending, TrackedRun
from ragen.tracking.trackers.faults import cause_of
from ragen.tracking.trackers.generations import choose_generations
from ragen.tracking.trackers.process import TrackerProcess

log = logging.getLogger(__name__)

LIBRARIES = {"wandb": "wandb", "swanlab": "swanlab", "tensorboard": "tensorboard", "axiom": "axiom_py"}
"""What each tracker imports. Its extra has the tracker's name."""
BRIEF_WAIT_S = 3.0
"""A longer wait is announced. After Ctrl-C there is none: the tracker finishes in the background."""
KEEPS_FIRST_VALUES = ("swanlab",)
"""These drop a step that they have seen, and cannot forget one. To do steps again, they need a new run."""
PROGRESS_FILE = "progress.json"


class _Progress(NamedTuple):
    """How far one tracker has been told of the run."""

    run_id: str
    last_step: int = -1

    def is_past(self, step: int) -> bool:
        """Whether going on from `step` does some of its steps again. A run that starts at 0 repeats even that one."""
        return self.last_step > step or self.last_step == step == 0


def check_trackers(config: Config) -> None:
    """Refuse a tracker that is not installed, without importing any."""
    missing = [name for name in _names(config) if not _is_installed(LIBRARIES[name])]
    if missing:
        raise ConfigError(
            f"trainer.logger has {' and '.join(missing)}, which RAGEN installs only on request. In RAGEN's folder, "
            f'run: bash scripts/setup_ragen.sh {" ".join(missing)}  (or: pip install ".[{",".join(missing)}]")'
        )


class Trackers:
    """Only the end of its `with` block waits for a tracker, and nothing raises on a tracker's account."""

    def __init__(self, config: Config, run: Path) -> None:
        self._config = config
        self._run = run
        self._folder = run.absolute() / "trackers"
        self._processes: dict[str, TrackerProcess] = {}
        self._progress: dict[str, _Progress] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is None:
            self._close("finished", None)
        elif isinstance(error, KeyboardInterrupt):
            self._close("interrupted", None)
        else:
            self._close("failed", cause_of(error))

    def begin(self, step: int) -> None:
        """Training goes on from the checkpoint of `step`, or from 0. Call it again at each restart."""
        for name in _names(self._config):
            progress = self._progress.get(name) or self._stored_progress(name, step)
            if name in KEEPS_FIRST_VALUES and progress.is_past(step):
                log.info("%s cannot replace the steps that are done again, so it gets a new run.", name)
                if abandoned := self._processes.pop(name, None):
                    abandoned.close("interrupted", None)
                progress = _Progress(os.urandom(8).hex())
            if name not in self._processes:
                self._processes[name] = self._start(name, progress)
            self._record(name, _Progress(progress.run_id, step or -1))
        self._send("begin", step=step)

    def log(self, step: int, metrics: Mapping[str, float], validated: Sequence[Group] = ()) -> None:
        for name, progress in self._progress.items():
            self._record(name, progress._replace(last_step=step))
        if self._processes:
            generations = choose_generations(validated, self._config.trainer.generations_to_log_to_wandb.val)
            self._send("log", step=step, metrics=_numbers(metrics), generations=generations)

    def saved(self, step: int, checkpoint: Path) -> None:
        self._send("saved", step=step, checkpoint=str(checkpoint.absolute()))

    def _start(self, name: str, progress: _Progress) -> TrackerProcess:
        """The tracker first gets the steps that it lacks, as one does that joins at a resume."""
        trainer = self._config.trainer
        names = trainer.project_name, trainer.experiment_name
        run = TrackedRun(progress.run_id, *names, public_part(self._config), trainer.logger_timeout_s)
        process = TrackerProcess(name, run, self._folder / name)
        for line in read_metrics(self._run):
            if line["step"] > progress.last_step:
                process.send("log", step=line.pop("step"), metrics=_numbers(line), generations=[])
        return process

    def _stored_progress(self, name: str, step: int) -> _Progress:
        if not (self._folder / name).exists():
            return _Progress(self._run_id())
        with contextlib.suppress(OSError, ValueError, TypeError):
            return _Progress(**json.loads((self._folder / name / PROGRESS_FILE).read_bytes()))
        return _Progress(self._run_id(), step + 1)  # with no record, it may have seen more than the checkpoint has

    def _record(self, name: str, progress: _Progress) -> None:
        self._progress[name] = progress
        with contextlib.suppress(OSError):  # each tracker will warn of a folder that it cannot write to
            (self._folder / name / PROGRESS_FILE).write_text(json.dumps(progress._asdict()))

    def _run_id(self) -> str:
        file, new = self._folder / "run_id", os.urandom(8).hex()
        with contextlib.suppress(OSError):  # each tracker will warn of a folder that it cannot write to
            if file.is_file() and (stored := file.read_bytes().strip()).isalnum():
                return stored.decode()
            write_atomically(file, new.encode())
        return new

    def _send(self, method: str, **arguments: Any) -> None:
        for process in self._processes.values():
            process.send(method, **arguments)

    def _close(self, ending: Ending, error: str | None) -> None:
        for process in self._processes.values():
            process.close(ending, error)
        soon = time.monotonic() + BRIEF_WAIT_S
        slow = {name: process for name, process in self._processes.items() if not process.wait(soon - time.monotonic())}
        if slow and ending != "interrupted":
            log.info("Waiting up to %g s for %s.", self._config.trainer.logger_timeout_s, " and ".join(slow))
            for process in slow.values():
                process.wait(None)


def _names(config: Config) -> list[str]:
    return [name for name in dict.fromkeys(config.trainer.logger) if name in LIBRARIES]


def _is_installed(library: str) -> bool:
    """A folder of logs called `wandb` in the working directory has a spec too, but no origin."""
    spec = importlib.util.find_spec(library)
    return spec is not None and spec.origin is not None


def _numbers(metrics: Mapping[str, float | None]) -> dict[str, float]:
    return {name: float(value) for name, value in metrics.items() if value is not None}
