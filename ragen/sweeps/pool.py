"""Runs jobs in their order, several at a time. On a cluster Ray places their workers; here they share the machine."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import FrameType

from ragen.errors import Interrupted
from ragen.signals import stop_signals_to
from ragen.sweeps.job import Job, JobProcess
from ragen.workers.hardware import JOBS_VARIABLE, gpus_needed, local_gpus

POLL_S = 0.05
Show = Callable[[Job, str], None]


@dataclass
class _Running:
    process: JobProcess
    gpus: list[str]
    had_company: bool = False


class Pool:
    """`failures` has, for each job that has ended by itself, what went wrong or None."""

    def __init__(self, jobs: Sequence[Job], parallel: int, show: Show, shares_machine: bool = True) -> None:
        """Without `shares_machine`, the jobs are too light to be given cores and GPUs of their own."""
        self.failures: dict[str, str | None] = {}
        self._waiting = list(jobs)
        self._running: list[_Running] = []
        self._limit = min(parallel, len(jobs))
        self._at_once = self._limit if shares_machine else 1
        self._show = show
        self._signal: int | None = None

    def run(self) -> None:
        """A signal goes on to the running jobs, which save and stop. Then it is raised here."""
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
            self._running.append(_Running(JobProcess(job, variables), gpus))
        except OSError as error:
            self.failures[job.name] = f"It could not start: {error}"
            return
        if self._signal is not None:  # it came while the process was being made
            self._running[-1].process.send(self._signal)
        for running in self._running:
            running.had_company |= len(self._running) > 1

    def _gpus_for(self, job: Job) -> list[str] | None:
        """All that it needs at once, so that no job holds some and waits for more. None if it has to wait."""
        if self._at_once == 1 or not (gpus := local_gpus(job.config)):
            return []
        taken = {gpu for running in self._running for gpu in running.gpus}
        free, needed = [gpu for gpu in gpus if gpu not in taken], gpus_needed(job.config)
        return free[:needed] if len(free) >= needed or not taken else None

    def _follow(self, running: _Running) -> None:
        process = running.process
        has_ended = process.has_ended()
        for line in process.new_lines():
            self._show(process.job, line)
        if not has_ended:
            return
        process.close()
        self._running.remove(running)
        if process.was_refused_by_cluster and running.had_company:
            # The others may hold the room that it lacks. Fewer run at once each time, so in the end it tries alone.
            self._limit = max(1, len(self._running))
            self._waiting.insert(0, process.job)
            self._show(process.job, f"It will try again, with {self._limit} job(s) at a time from now on.")
        elif self._signal is None or process.failure() is None:
            self.failures[process.job.name] = process.failure()

    def _forward(self, number: int, frame: FrameType | None) -> None:
        self._signal = self._signal or number
        for running in self._running:
            running.process.send(number)
