"""A job of a sweep, and the process of its own that it runs in, so that no crash costs more than one job."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import psutil

from ragen.errors import ClusterError, RagenError, describe_fault
from ragen.exit_handling import ERROR_PREFIX, report_error, short_errors
from ragen.settings.schema import Config

Work = Callable[[Config], object]

_CLUSTER_REFUSED = os.EX_TEMPFAIL
# The sweep's own import path comes first, so that a job finds the same RAGEN and the same plug-ins.
_PROGRAM = f"""\
import pickle, sys
sys.path[:], sys.argv[:] = pickle.load(sys.stdin.buffer)
from {__name__} import main
main()"""


@dataclass(frozen=True)
class Job:
    name: str
    config: Config
    work: Work
    log: Path


class JobProcess:
    """It has a session of its own, so a signal reaches it once, through the sweep, and its helpers can be found."""

    def __init__(self, job: Job, variables: Mapping[str, str]) -> None:
        self.job = job
        job.log.parent.mkdir(parents=True, exist_ok=True)
        with job.log.open("ab") as log:
            self._shown = log.tell()
            self._process = subprocess.Popen(
                [sys.executable, "-Pu", "-c", _PROGRAM, job.name],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env={**os.environ, **variables},
                start_new_session=True,
                bufsize=0,
            )
        self._error_lines: list[str] = []
        assert self._process.stdin is not None
        self._lifeline = self._process.stdin
        with contextlib.suppress(BrokenPipeError):  # its status will tell
            self._lifeline.write(pickle.dumps((sys.path, sys.argv)) + pickle.dumps(job))

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def new_lines(self) -> list[str]:
        """What it has written since the last call."""
        content = b""
        with contextlib.suppress(OSError), self.job.log.open("rb") as log:
            log.seek(self._shown)
            content = log.read()
        if self._process.returncode is None:
            content = content[: content.rfind(b"\n") + 1]
        self._shown += len(content)
        lines = content.decode(errors="replace").splitlines()
        for line in lines:
            if line.startswith(ERROR_PREFIX):
                self._error_lines = [line.removeprefix(ERROR_PREFIX)]
            elif self._error_lines:
                self._error_lines.append(line)
        return lines

    @property
    def was_refused_by_cluster(self) -> bool:
        return self._process.returncode == _CLUSTER_REFUSED

    def failure(self) -> str | None:
        """Once it has ended and its lines have been read, what went wrong, if anything."""
        status = self._process.returncode
        if status < 0:
            hint = " The usual cause is too little memory." * (status == -signal.SIGKILL)
            return f"It was ended by signal {-status} ({signal.strsignal(-status)}).{hint}"
        if status in (1, _CLUSTER_REFUSED) and self._error_lines:
            return "\n".join(self._error_lines).strip()
        return f"It exited with status {status}." if status else None

    def send(self, signal_number: int) -> None:
        self._process.send_signal(signal_number)

    def close(self) -> None:
        """End it if it still runs, and whatever it has left behind."""
        self._process.kill()
        self._process.wait()
        self._lifeline.close()
        _kill_session(self._process.pid)


def main() -> None:
    """The job's side."""
    with short_errors():
        job: Job = pickle.load(sys.stdin.buffer)
        threading.Thread(target=_end_with_sweep, args=(os.dup(0),), daemon=True).start()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # or a plug-in that reads its input would wait for ever
        try:
            job.work(job.config)
        except ClusterError as error:
            report_error(error)
            sys.exit(_CLUSTER_REFUSED)
        except RagenError:
            raise
        except Exception as error:
            traceback.print_exc()
            raise RagenError(describe_fault(error)) from None


def _end_with_sweep(lifeline: int) -> None:
    """The system closes the pipe when the sweep ends, however it ends."""
    os.read(lifeline, 1)
    _kill_session(os.getpid())
    os._exit(1)


def _kill_session(leader: int) -> None:
    """The processes that a job has started stay in its session, even once it has gone."""
    for pid in psutil.pids():
        with contextlib.suppress(OSError):
            if pid != leader and os.getsid(pid) == leader:
                os.kill(pid, signal.SIGKILL)
