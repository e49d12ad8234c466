"""The trainer's side of the trackers: it starts a process for each, and sends it every step's metrics."""

import contextlib
import dataclasses
import importlib.util
import itertools
import json
import logging
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import IO, Any, NamedTuple, Self, TypeVar

from ragen.errors import ConfigError
from ragen.rollout import Episode, Group
from ragen.settings.schema import Config
from ragen.settings.secrets import public_part
from ragen.subprocesses import ChildProcess, kill_tree
from ragen.tracking.atomic_writes import write_atomically
from ragen.tracking.reading import read_metrics
from ragen.tracking.trackers.client import Generation, RunStatus, TrackedRun, cause_of

log = logging.getLogger(__name__)

LIBRARIES = {"wandb": "wandb", "swanlab": "swanlab", "tensorboard": "tensorboard", "axiom": "axiom_py"}
"""What each tracker imports. Its extra has the tracker's name."""
BRIEF_WAIT_S = 3.0
"""A longer wait is announced. After Ctrl-C there is none: the tracker finishes in the background."""
KEEPS_FIRST_VALUES = ("swanlab",)
"""These drop a step that they have seen, and cannot forget one. To do steps again, they need a new run."""
PROGRESS_FILE = "progress.json"


LOG_FILE = "client.log"
_HOST_COMMAND = (sys.executable, "-P", "-m", "ragen.tracking.trackers.host")
_UNLESS_SET = {
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_X_DISABLE_STATS": "true",
    "WANDB_X_DISABLE_META": "true",
    "WANDB_X_DISABLE_MACHINE_INFO": "true",
    "WANDB_X_SAVE_REQUIREMENTS": "false",
    "WANDB_DISABLE_GIT": "true",
    "WANDB_DISABLE_CODE": "true",
}
"""What wandb would report unasked. It must find these before it is imported."""


MAX_CHARS = 20_000
T = TypeVar("T")


class _TrackerProgress(NamedTuple):
    """The last step that one tracker has been sent."""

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
    """Sends a run's metrics to every tracker in `trainer.logger`.

    A tracker's failure is only ever a warning. Training never waits for one, except at the end of the `with` block.
    """

    def __init__(self, config: Config, run: Path) -> None:
        self._config = config
        self._run = run
        self._folder = run.absolute() / "trackers"
        self._processes: dict[str, TrackerProcess] = {}
        self._progress: dict[str, _TrackerProgress] = {}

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
                progress = _TrackerProgress(os.urandom(8).hex())
            if name not in self._processes:
                self._processes[name] = self._start(name, progress)
            self._record(name, _TrackerProgress(progress.run_id, step or -1))
        self._send("begin", step=step)

    def log(self, step: int, metrics: Mapping[str, float], validated: Sequence[Group] = ()) -> None:
        for name, progress in self._progress.items():
            self._record(name, progress._replace(last_step=step))
        if self._processes:
            generations = choose_generations(validated, self._config.trainer.generations_to_log_to_wandb.val)
            self._send("log", step=step, metrics=_numbers(metrics), generations=generations)

    def saved(self, step: int, checkpoint: Path) -> None:
        self._send("saved", step=step, checkpoint=str(checkpoint.absolute()))

    def _start(self, name: str, progress: _TrackerProgress) -> "TrackerProcess":
        """Start a tracker, and send it the logged steps that it lacks, as when it is added at a resume."""
        trainer = self._config.trainer
        names = trainer.project_name, trainer.experiment_name
        run = TrackedRun(progress.run_id, *names, public_part(self._config), trainer.logger_timeout_s)
        process = TrackerProcess(name, run, self._folder / name)
        for line in read_metrics(self._run):
            if line["step"] > progress.last_step:
                process.send("log", step=line.pop("step"), metrics=_numbers(line), generations=[])
        return process

    def _stored_progress(self, name: str, step: int) -> _TrackerProgress:
        if not (self._folder / name).exists():
            return _TrackerProgress(self._run_id())
        with contextlib.suppress(OSError, ValueError, TypeError):
            return _TrackerProgress(**json.loads((self._folder / name / PROGRESS_FILE).read_bytes()))
        return _TrackerProgress(
            self._run_id(), step + 1
        )  # with no record, it may have seen more than the checkpoint has

    def _record(self, name: str, progress: _TrackerProgress) -> None:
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

    def _close(self, status: RunStatus, error: str | None) -> None:
        for process in self._processes.values():
            process.close(status, error)
        soon = time.monotonic() + BRIEF_WAIT_S
        slow = {name: process for name, process in self._processes.items() if not process.wait(soon - time.monotonic())}
        if slow and status != "interrupted":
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


class TrackerProcess:
    """The trainer's handle on the process that runs one tracker's client.

    Messages go through a file, so however slow the client is, sending never blocks, uses no memory and drops nothing.
    """

    def __init__(self, name: str, run: TrackedRun, folder: Path) -> None:
        self._name, self._log_file, self._timeout_s = name, folder / LOG_FILE, run.timeout_s
        self._first_warning = threading.Lock()
        self._queue: IO[str] | None = None
        self._ended = threading.Event()
        try:
            self._process = self._spawn(folder)
        except OSError as error:
            self._warn(f"cannot be started ({error}). Training goes on without it.")
            self._ended.set()
        else:
            threading.Thread(target=self._listen, name=f"{name} notices", daemon=True).start()
        self.send("open", **dataclasses.asdict(run))

    def send(self, method: str, **arguments: Any) -> None:
        """Have a method of the client called."""
        if self._queue is None or self._ended.is_set():
            return
        try:
            self._queue.write(json.dumps([method, arguments], default=str) + "\n")
        except OSError as error:
            self._give_up(f"cannot be written to ({error}). Training goes on without it.")

    def close(self, status: RunStatus, error: str | None) -> None:
        """Ask the client to finish. It is killed if it has not by `trainer.logger_timeout_s`."""
        self.send("close", status=status, error=error)
        if self._queue is not None:
            with contextlib.suppress(OSError):
                self._queue.close()
        threading.Thread(target=self._enforce_timeout, name=f"{self._name} timeout", daemon=True).start()

    def wait(self, seconds: float | None) -> bool:
        """Whether it has ended."""
        return self._ended.wait(seconds)

    def _spawn(self, folder: Path) -> ChildProcess:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor, name = tempfile.mkstemp(prefix=".queue-", dir=folder)
        self._queue = os.fdopen(descriptor, "w", buffering=1, encoding="ascii")
        with Path(name).open("rb") as queue, self._log_file.open("ab") as output:
            with contextlib.suppress(PermissionError):  # Windows cannot remove an open file
                Path(name).unlink()
            host = [*_HOST_COMMAND, self._name, str(folder), str(os.getpid())]
            return ChildProcess(host, _environment(), stdin=queue, stdout=subprocess.PIPE, stderr=output)

    def _listen(self) -> None:
        try:
            with self._process as process:
                for line in process.stdout or ():
                    self._show(line)
            if process.returncode:
                self._warn(f"its process ended with code {process.returncode}. Training goes on without it.")
        finally:
            self._ended.set()

    def _show(self, line: bytes) -> None:
        with contextlib.suppress(ValueError, TypeError):  # what Python's own start-up printed
            text, is_warning = json.loads(line)
            if is_warning:
                self._warn(text)
            else:
                log.info("%s: %s", self._name, text)

    def _enforce_timeout(self) -> None:
        if not self._ended.wait(self._timeout_s):
            self._give_up(f"did not finish in trainer.logger_timeout_s={self._timeout_s:g}, so it may lack some steps.")

    def _give_up(self, why: str) -> None:
        self._warn(why)
        kill_tree(self._process.pid)  # wandb's client has a helper process in another session
        self._ended.set()

    def _warn(self, text: str) -> None:
        if self._first_warning.acquire(blocking=False):
            log.warning("%s: %s Its log is %s", self._name, text, self._log_file)


def _environment() -> dict[str, str]:
    variables = _UNLESS_SET | os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONUNBUFFERED": "1"}
    variables.pop("WANDB_SERVICE", None)  # the helper process of a notebook's own wandb run
    return variables


def choose_generations(groups: Sequence[Group], count: int) -> list[Generation]:
    """Pick `count` episodes, spread over tags and tasks. Each validation picks the same, so steps can be compared."""
    tags = dict.fromkeys(group.tag for group in groups)
    episodes = _interleave(_interleave(group.episodes for group in groups if group.tag == tag) for tag in tags)
    return [
        Generation(tag=e.tag, seed=e.seed, outcome=str(e.outcome), score=float(e.score), transcript=_transcript(e))
        for e in itertools.islice(episodes, count)
    ]


def _interleave(lists: Iterable[Iterable[T]]) -> Iterator[T]:
    return (item for row in itertools.zip_longest(*lists) for item in row if item is not None)


def _transcript(episode: Episode) -> str:
    text = "\n".join(_lines(episode)).encode(errors="replace").decode()  # the clients refuse half a surrogate pair
    if len(text) <= MAX_CHARS:
        return text
    return f"{text[: MAX_CHARS // 2]}\n[{len(text) - MAX_CHARS:,} characters left out]\n{text[-MAX_CHARS // 2 :]}"


def _lines(episode: Episode) -> Iterator[str]:
    for number, turn in enumerate(episode.turns, 1):
        yield from (f"[turn {number}]", turn.observation, "[reply]", turn.text)
        for call in turn.tool_calls:
            yield from (f"[tool {call.name}]", call.result or "")
        yield f"[reward {turn.reward:g}]"
    if episode.error:
        yield from ("[error]", episode.error)
