"""Runs a sweep's jobs in order, several at a time, each in its own process so that a crash costs only that job.

On a cluster, Ray places each job's workers. On one machine, the pool divides the cores and GPUs among the jobs.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import FrameType

from ragen.errors import ClusterError, Interrupted, RagenError, describe_fault
from ragen.exit_handling import ERROR_PREFIX, report_error, short_errors, stop_signals_to
from ragen.settings.schema import Config
from ragen.subprocesses import ChildProcess, kill_session, take_stream
from ragen.workers.hardware import JOBS_VARIABLE, gpus_needed, local_gpus

Work = Callable[[Config], object]

POLL_S = 0.05


_CLUSTER_REFUSED = os.EX_TEMPFAIL
# The sweep's own import path comes first, so that a job finds the same RAGEN and the same plug-ins.
_PROGRAM = f"""\
import pickle, sys
sys.path[:], sys.argv[:] = pickle.load(sys.stdin.buffer)
from {__name__} import main
main()"""


@dataclass(frozen=True)
class Job:
    """One run of a sweep. Its process calls `work(config)`, and appends its output to `log`."""

    name: str
    config: Config
    work: Work
    log: Path


Show = Callable[[Job, str], None]


class JobProcess:
    """The sweep's handle on a running job. Signals reach the job only through `send`, so it gets each just once."""

    def __init__(self, job: Job, variables: Mapping[str, str]) -> None:
        self.job = job
        job.log.parent.mkdir(parents=True, exist_ok=True)
        command, env = [sys.executable, "-Pu", "-c", _PROGRAM, job.name], {**os.environ, **variables}
        with job.log.open("ab") as log:
            self._shown = log.tell()
            self._process = ChildProcess(command, env, stdin=subprocess.PIPE, stdout=log, stderr=log, bufsize=0)
        self._error_lines: list[str] = []
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError):  # it has died, and `failure` will say so
            self._process.stdin.write(pickle.dumps((sys.path, sys.argv)) + pickle.dumps(job))

    def has_ended(self) -> bool:
        return not self._process.alive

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
        """What went wrong, or None. Call it once the job has ended and `new_lines` has read its last output."""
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


def main() -> None:
    """The entry point of a job's process, which reads its `Job` from standard input."""
    with short_errors():
        job: Job = pickle.load(sys.stdin.buffer)
        pipe = take_stream(0)  # or a plug-in that reads its input would wait for ever
        threading.Thread(target=_end_with_sweep, args=(pipe,), daemon=True).start()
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


def _end_with_sweep(pipe: int) -> None:
    """Kill this job when the sweep ends. The system closes the pipe then, even if the sweep was killed."""
    os.read(pipe, 1)
    kill_session(os.getpid())
    os._exit(1)


@dataclass
class _RunningJob:
    process: JobProcess
    gpus: list[str]
    shared_the_cluster: bool = False


class JobPool:
    """Runs up to `parallel` jobs at a time. `failures` then has each ended job's error message, or None for success."""

    def __init__(self, jobs: Sequence[Job], parallel: int, show: Show, shares_machine: bool = True) -> None:
        """Without `shares_machine`, the jobs are too light to be given cores and GPUs of their own."""
        self.failures: dict[str, str | None] = {}
        self._waiting = list(jobs)
        self._running: list[_RunningJob] = []
        self._limit = min(parallel, len(jobs))
        self._at_once = self._limit if shares_machine else 1
        self._show = show
        self._signal: int | None = None

    def run(self) -> None:
        """Run all jobs. A stop signal is passed to the running ones, which save and stop, and is then raised here."""
        with stop_signals_to(self._forward):
            try:
                while self._running or (self._waiting and self._signal is None):
                    self._start_next()
                    time.sleep(POLL_S)
                    for running in self._running.copy():
                        self._follow(running)
            finally:
                for running in self._running:
                    running.process.close()
        if self._signal is not None:
            raise Interrupted(self._signal)

    def _start_next(self) -> None:
        if not self._waiting or len(self._running) >= self._limit or self._signal is not None:
            return
        if (gpus := self._gpus_for(self._waiting[0])) is None:
            return
        job, variables = self._waiting.pop(0), {JOBS_VARIABLE: str(self._at_once)}
        if gpus:
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
            job = replace(job, config=job.config.with_changes({"system": {"CUDA_VISIBLE_DEVICES": None}}))
        self._show(job, f"Starting{' on GPU ' * bool(gpus)}{','.join(gpus)}. Its log is {job.log}")
        try:
            self._running.append(_RunningJob(JobProcess(job, variables), gpus))
        except OSError as error:
            self.failures[job.name] = f"It could not start: {error}"
            return
        if self._signal is not None:  # it came while the process was being made
            self._running[-1].process.send(self._signal)
        for running in self._running:
            running.shared_the_cluster |= len(self._running) > 1

    def _gpus_for(self, job: Job) -> list[str] | None:
        """The GPUs to give a job, or None if it must wait. It gets all at once, so that jobs cannot deadlock."""
        if self._at_once == 1 or not (gpus := local_gpus(job.config)):
            return []
        taken = {gpu for running in self._running for gpu in running.gpus}
        free, needed = [gpu for gpu in gpus if gpu not in taken], gpus_needed(job.config)
        return free[:needed] if len(free) >= needed or not taken else None

    def _follow(self, running: _RunningJob) -> None:
        process = running.process
        has_ended = process.has_ended()
        for line in process.new_lines():
            self._show(process.job, line)
        if not has_ended:
            return
        process.close()
        self._running.remove(running)
        if process.was_refused_by_cluster and running.shared_the_cluster:
            # Other jobs may hold the resources it needs. Each retry runs fewer at once, until it runs alone.
            self._limit = max(1, len(self._running))
            self._waiting.insert(0, process.job)
            self._show(process.job, f"It will try again, with {self._limit} job(s) at a time from now on.")
        elif self._signal is None or process.failure() is None:
            self.failures[process.job.name] = process.failure()

    def _forward(self, number: int, frame: FrameType | None) -> None:
        self._signal = self._signal or number
        for running in self._running:
            running.process.send(number)
