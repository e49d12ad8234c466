"""A sweep from start to end: check each job, run those that have not finished, and compare them all."""

import logging
import textwrap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ragen.errors import ConfigError, RagenError
from ragen.settings.schema import Config
from ragen.sweeps.checks import problems_of
from ragen.sweeps.comparison import Comparison, compare_runs
from ragen.sweeps.job import Job, Work
from ragen.sweeps.pool import Pool
from ragen.sweeps.progress import progress_of
from ragen.tracking.atomic_writes import write_atomically
from ragen.tracking.console import aligned, show_logs
from ragen.tracking.run_folder import RunFolder

log = logging.getLogger(__name__)

LOG_FILE = "job.log"
REPORT_STEM = "compare"


@dataclass(frozen=True)
class Sweep:
    folder: Path
    jobs: Mapping[str, Config | RagenError]
    """By name, each job's config, or why it has none."""
    work: Work
    trains: bool = True
    """Otherwise its jobs have no run folders, so none is skipped and nothing is compared."""
    heading: str = ""
    """Shown above the jobs and above the comparison."""
    metrics: Sequence[str] = ()


@dataclass
class SweepResult:
    folder: Path
    skipped: list[str] = field(default_factory=list)
    """The jobs that had finished before this start."""
    ran: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    """What went wrong with each of the others."""
    comparison: Comparison | None = None


def run_sweep(
    sweep: Sweep, parallel: int = 1, dry_run: bool = False, only: Collection[str] | None = None
) -> SweepResult:
    """`only` names the jobs to run. The comparison also has the others that have finished."""
    if parallel < 1:
        raise ConfigError(f"--parallel is {parallel}, but it is the number of jobs at a time. Give 1 or more.")
    show_logs()
    result = SweepResult(sweep.folder)
    chosen = [name for name in sweep.jobs if only is None or name in only]
    jobs = _plan(sweep, chosen, result)
    if dry_run:
        return result
    try:
        _run(sweep, jobs, parallel, result)
    except KeyboardInterrupt:
        log.info("\nStopped, with %s. To go on, run the same command again.", _tally(result, len(chosen)))
        raise
    if sweep.trains:
        result.comparison = _compare(sweep)
    _report(result.failed)
    log.info("\nDone, with %s.", _tally(result, len(chosen)))
    return result


def _plan(sweep: Sweep, names: Sequence[str], result: SweepResult) -> list[Job]:
    """Print what is to become of each job, and return those that are to run."""
    jobs, states = [], dict.fromkeys(names, "to run")
    for name in names:
        try:
            if isinstance(config := sweep.jobs[name], RagenError):
                raise config
            if sweep.trains:
                progress = progress_of(config)
                states[name] = progress.description
            if sweep.trains and progress.is_finished:
                result.skipped.append(name)
            else:
                folder = RunFolder(config).path if sweep.trains else Path(config.output.dir).expanduser()
                jobs.append(Job(name, config, sweep.work, folder / LOG_FILE))
        except RagenError as error:
            result.failed[name] = str(error)
    result.failed |= problems_of(jobs) if sweep.trains else {}
    states |= dict.fromkeys(result.failed, "cannot run")
    log.info("%sThe jobs in %s:\n", sweep.heading, sweep.folder)
    log.info("%s\n", textwrap.indent(aligned([list(row) for row in states.items()]), "  "))
    _report(result.failed)
    return [job for job in jobs if job.name not in result.failed]


def _run(sweep: Sweep, jobs: Sequence[Job], parallel: int, result: SweepResult) -> None:
    width = max((len(job.name) for job in jobs), default=0)
    pool = Pool(jobs, parallel, show=lambda job, line: log.info("%s", f"{job.name:{width}} | {line}".rstrip()))
    try:
        pool.run()
    finally:
        for job in (job for job in jobs if job.name in pool.failures):
            failure = pool.failures[job.name]
            if failure is None and sweep.trains:
                failure = _why_unfinished(job.config)
            if failure is None:
                result.ran.append(job.name)
            else:
                result.failed[job.name] = f"{failure}\nIts log is {job.log}"


def _compare(sweep: Sweep) -> Comparison | None:
    """Of finished jobs alone: the folder of any other may hold a run from before the sweep was edited."""
    runs = [RunFolder(job).path for job in sweep.jobs.values() if isinstance(job, Config) and not _why_unfinished(job)]
    if not runs:
        return None
    stem = sweep.folder / REPORT_STEM
    try:
        comparison = compare_runs(runs, sweep.metrics)
        text = f"{sweep.heading}{comparison}"
        log.info("\n%s\n", text)
        write_atomically(stem.with_suffix(".txt"), f"{text}\n".encode())
        comparison.write_csv(stem.with_suffix(".csv"))
        comparison.write_plot(stem.with_suffix(".png"))
    except (RagenError, OSError) as error:
        log.warning("The runs are safe, but comparing them failed. %s", error)
        return None
    log.info("Wrote %s.png, .csv and .txt", stem)
    return comparison


def _why_unfinished(config: Config) -> str | None:
    try:
        return None if progress_of(config).is_finished else "It exited with status 0 before its last step."
    except RagenError as error:
        return str(error)


def _report(failed: Mapping[str, str]) -> None:
    """Jobs that failed alike share a message."""
    for message in dict.fromkeys(failed.values()):
        names = ", ".join(name for name, own in failed.items() if own == message)
        log.error("%s: %s", names, message.replace("\n", "\n  "))


def _tally(result: SweepResult, total: int) -> str:
    earlier = f" ({len(result.skipped)} before this start)" * bool(result.skipped)
    failed = f" and {len(result.failed)} failed" * bool(result.failed)
    return f"{len(result.skipped) + len(result.ran)} of {total} jobs finished{earlier}{failed}"
