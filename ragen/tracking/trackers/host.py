"""The process that runs one tracker's client. Messages come on stdin, and notices for the user go out on stdout."""

import contextlib
import json
import os
import pkgutil
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock

from ragen.credentials import redact
from ragen.subprocesses import kill_tree, take_stream
from ragen.tracking.trackers.client import NoLogin, TrackedRun, TrackerClient, cause_of

POLL_S = 0.1
_SERVERLESS_MODES = ("offline", "local", "disabled")
_Call = tuple[str, dict[str, Any]]


class TrackerHost:
    """Reads the trainer's messages, and calls the client's method for each."""

    def __init__(self, name: str, folder: Path, trainer_pid: int) -> None:
        self._name, self._folder, self._trainer_pid = name, folder, trainer_pid
        self._queue, self._notices = os.fdopen(take_stream(0), "rb"), os.fdopen(take_stream(1), "wb", buffering=0)
        os.dup2(2, 1)  # what the client prints goes to its log
        self._first_environment = dict(os.environ)  # wandb adds the address of its helper process
        self._decided = threading.Lock()
        """Acquired, and never released, by whichever comes first: the server's answer or the timeout."""

    def serve(self) -> None:
        run = TrackedRun(**json.loads(self._next_line())[1])
        threading.Thread(target=self._exit_after_trainer, args=(run.timeout_s,), daemon=True).start()
        try:
            with FileLock(self._folder / ".lock"):  # a killed run's client may still be finishing
                kind = pkgutil.resolve_name(f"ragen.tracking.trackers.{self._name}_client:{self._name.title()}Client")
                self._drive(kind(run, self._folder, self._notify))
        except Exception as error:
            print(redact(traceback.format_exc()), file=sys.stderr)
            self._notify(f"stopped with {cause_of(error)}. Training goes on without it.", warning=True)

    def _drive(self, client: TrackerClient) -> None:
        self._open(client)
        for method, arguments in self._messages():
            getattr(client, method)(**arguments)
            if method == "close":
                return
        client.close("failed", "The training process was killed.")

    def _open(self, client: TrackerClient) -> None:
        """Open the run, or go offline if that fails or takes too long. The clients' own timeouts miss some waits."""
        if (variable := client.mode_variable) is None or os.environ.get(variable) in _SERVERLESS_MODES:
            client.open()
            return
        limit = client.run.answer_timeout_s
        timer = threading.Timer(limit, self._go_offline, (variable, f"its server gave no answer in {limit:.3g} s."))
        timer.start()
        try:
            client.open()
        except NoLogin as advice:
            self._go_offline(variable, f"there is no login. {advice}")
        except Exception as error:
            self._go_offline(variable, f"cannot open the run ({cause_of(error)}).")
        timer.cancel()
        self._decided.acquire()

    def _go_offline(self, variable: str, why: str) -> None:
        """Start this process again, since a client that has failed or hangs cannot be trusted to start twice."""
        self._decided.acquire()
        self._notify(f"{why} It logs offline, for you to upload later.", warning=True)
        kill_tree(os.getpid(), with_root=False)
        os.dup2(self._queue.fileno(), 0)
        os.dup2(self._notices.fileno(), 1)
        os.lseek(0, 0, os.SEEK_SET)
        os.execve(sys.executable, sys.orig_argv, self._first_environment | {variable: "offline"})

    def _messages(self) -> Iterator[_Call]:
        while line := self._next_line():
            yield json.loads(line)
            if not self._queue.peek(1):
                yield "flush", {}

    def _next_line(self) -> bytes:
        """Empty once the trainer is gone and all that it wrote has been read."""
        line = b""
        while True:
            is_last_look = self._trainer_is_gone()
            line += self._queue.readline()
            if line.endswith(b"\n"):
                return line
            if is_last_look:
                return b""
            time.sleep(POLL_S)

    def _exit_after_trainer(self, timeout_s: float) -> None:
        """A client that hangs must not outlive its run by more than the timeout."""
        while not self._trainer_is_gone():
            time.sleep(POLL_S)
        time.sleep(timeout_s)
        kill_tree(os.getpid())

    def _trainer_is_gone(self) -> bool:
        return os.getppid() != self._trainer_pid if os.name == "posix" else not psutil.pid_exists(self._trainer_pid)

    def _notify(self, text: str, warning: bool = False) -> None:
        text = redact(text)
        print(text, file=sys.stderr)  # the console shows only the first warning
        with contextlib.suppress(OSError):
            self._notices.write(json.dumps([text, warning]).encode() + b"\n")


if __name__ == "__main__":
    # A scheduler signals every process of a job, and the trainer has its last step still to send.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    TrackerHost(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])).serve()
