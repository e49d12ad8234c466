"""Training's handle on the process that runs one tracker's client."""

import contextlib
import dataclasses
import json
import logging
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import IO, Any

from ragen.tracking.trackers.client import Ending, TrackedRun
from ragen.tracking.trackers.host import kill_with_children

log = logging.getLogger(__name__)

LOG_FILE = "client.log"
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


class TrackerProcess:
    """Messages go through a file: however slow the client, sending never waits, holds no memory and drops nothing."""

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

    def close(self, ending: Ending, error: str | None) -> None:
        """Ask the client to finish. It is killed if it has not by `trainer.logger_timeout_s`."""
        self.send("close", ending=ending, error=error)
        if self._queue is not None:
            with contextlib.suppress(OSError):
                self._queue.close()
        threading.Thread(target=self._hold_to_timeout, name=f"{self._name} timeout", daemon=True).start()

    def wait(self, seconds: float | None) -> bool:
        """Whether it has ended."""
        return self._ended.wait(seconds)

    def _spawn(self, folder: Path) -> subprocess.Popen[bytes]:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor, name = tempfile.mkstemp(prefix=".queue-", dir=folder)
        self._queue = os.fdopen(descriptor, "w", buffering=1, encoding="ascii")
        with Path(name).open("rb") as queue, self._log_file.open("ab") as output:
            with contextlib.suppress(PermissionError):  # Windows cannot remove an open file
                Path(name).unlink()
            return subprocess.Popen(
                [sys.executable, "-P", "-m", "ragen.tracking.trackers.host", self._name, str(folder), str(os.getpid())],
                stdin=queue,
                stdout=subprocess.PIPE,
                stderr=output,
                env=_environment(),
                start_new_session=True,  # no terminal to prompt on, and none to get Ctrl-C from
            )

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

    def _hold_to_timeout(self) -> None:
        if not self._ended.wait(self._timeout_s):
            self._give_up(f"did not finish in trainer.logger_timeout_s={self._timeout_s:g}, so it may lack some steps.")

    def _give_up(self, why: str) -> None:
        self._warn(why)
        kill_with_children(self._process.pid)
        self._ended.set()

    def _warn(self, text: str) -> None:
        if self._first_warning.acquire(blocking=False):
            log.warning("%s: %s Its log is %s", self._name, text, self._log_file)


def _environment() -> dict[str, str]:
    variables = _UNLESS_SET | os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONUNBUFFERED": "1"}
    variables.pop("WANDB_SERVICE", None)  # the helper process of a notebook's own wandb run
    return variables
