"""A sweep from start to end: check each job, run those that have not finished, and compare them all."""

import logging
import tempfile
import textwrap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ragen.errors import ConfigError, RagenError
from ragen.settings.resuming import other_settings
from ragen.settings.schema import Config
from ragen.settings.secrets import public_part
from ragen.settings.stored import checkpoints_in, step_of
from ragen.sweeps.comparison import RunComparison, compare_runs
from ragen.sweeps.jobs import Job, JobPool, Work
from ragen.sweeps.records import RunRecord, settings_of
from ragen.tracking.atomic_writes import write_atomically
from ragen.tracking.console import aligned, show_logs
from ragen.tracking.inputs import refuse_changes
from ragen.tracking.manifest import changed_settings
from ragen.tracking.run_folder import RunFolder
from ragen.trainer.epochs import with_steps_of_epochs
from ragen.workers.hardware import count_cores

log = logging.getLogger(__name__)

LOG_FILE = "job.log"
REPORT_STEM = "compare"


@dataclass(frozen=True)
class SweepSpec:
    """What a sweep is to run, whether it comes from an ablation's file or from Hydra's multirun."""

    folder: Path
    jobs: Mapping[str, Config | RagenError]
    """By name, each job's config, or why it has none."""
    work: Work
    trains: bool = True
    """False for jobs such as evaluations. They have no run folders, so none is skipped and nothing is compared."""
    heading: str = ""
    """Shown above the jobs and above the comparison."""
    metrics: Sequence[str] = ()


@dataclass
class SweepResult:
    """What became of each job of a sweep, by name, and the comparison of the finished runs."""

    folder: Path
    """The folder that holds the jobs' run folders."""
    skipped: list[str] = field(default_factory=list)
    """The jobs that had finished before this start."""
    ran: list[str] = field(default_factory=list)
    """The jobs that this start has finished."""
    failed: dict[str, str] = field(default_factory=dict)
    """What went wrong with each job that failed."""
    comparison: RunComparison | None = None
    """The finished runs side by side, if there are any."""


def run_sweep(
    sweep: SweepSpec, parallel: int = 1, dry_run: bool = False, only: Collection[str] | None = None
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
        log.info("\nStopped, with %s. To go on, run the same command again.", _summary(result, len(chosen)))
        raise
    if sweep.trains:
        result.comparison = _compare(sweep)
    _report(result.failed)
    log.info("\nDone, with %s.", _summary(result, len(chosen)))
    return result


def _plan(sweep: SweepSpec, names: Sequence[str], result: SweepResult) -> list[Job]:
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


def _run(sweep: SweepSpec, jobs: Sequence[Job], parallel: int, result: SweepResult) -> None:
    width = max((len(job.name) for job in jobs), default=0)
    pool = JobPool(jobs, parallel, show=lambda job, line: log.info("%s", f"{job.name:{width}} | {line}".rstrip()))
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


def _compare(sweep: SweepSpec) -> RunComparison | None:
    """Compare the finished jobs only: any other job's folder may hold a run from before the sweep was edited."""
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


def _summary(result: SweepResult, total: int) -> str:
    earlier = f" ({len(result.skipped)} before this start)" * bool(result.skipped)
    failed = f" and {len(result.failed)} failed" * bool(result.failed)
    return f"{len(result.skipped) + len(result.ran)} of {total} jobs finished{earlier}{failed}"


@dataclass(frozen=True)
class JobProgress:
    """How far a job has come. It is read from the job's run folder, so a sweep keeps no state of its own."""

    is_finished: bool
    description: str


def progress_of(config: Config) -> JobProgress:
    """Raises if the folder holds a run that this job can neither reuse nor continue."""
    run = RunFolder(config := with_steps_of_epochs(config))
    record = RunRecord.read(run.path) if (run.path / "run.json").exists() else None
    if record is not None and record.lines and (record.last_step or record.is_finished):
        _refuse_another_run(record, config)
        if record.has_finished(public_part(config)):
            refuse_changes(run.path, run.changed_inputs(), config, "move that folder away to run it again")
            lacks = " (it has no checkpoint)" * (not checkpoints_in(run.path))
            return JobProgress(True, f"finished at step {record.last_step}{lacks}{_changes_since(record, config)}")
    run.check()
    if saved := checkpoints_in(run.path):
        return JobProgress(False, f"to resume from step {step_of(saved[-1])}")
    if record is not None and record.last_step:
        return JobProgress(False, f"to start again: it reached step {record.last_step}, but has no checkpoint")
    return JobProgress(False, "to run")


def _refuse_another_run(record: RunRecord, config: Config) -> None:
    changes = changed_settings(record.path, config)
    if record.last_step > (steps := config.trainer.total_training_steps):
        changes.append(f"it is at step {record.last_step}, and trainer.total_training_steps is now {steps}")
    if changes:
        raise ConfigError(
            f"{other_settings(record.path, changes)}\n"
            "To use it, restore them. To run the new ones, give the run or the sweep a new name, or move that folder."
        )


def _changes_since(record: RunRecord, config: Config) -> str:
    """Describe settings that changed since the run finished, such as its engine. They do not make it run again."""
    now = settings_of(public_part(config))
    changed = [f"{key}={value}" for key, value in record.settings.items() if now.get(key) != value]
    return f", but with {', '.join(changed)}; move its folder to run it again" if changed else ""


def problems_of(jobs: Sequence[Job]) -> dict[str, str]:
    """Check the jobs' settings before the first starts, and return the error of each that cannot train.

    Checks import the user's code, so each runs in its own process. Models and hardware are checked only when a job
    starts, because an earlier job may produce the model.
    """
    keys = {job.name: _key(job.config) for job in jobs}
    distinct = {keys[job.name]: job for job in jobs}
    with tempfile.TemporaryDirectory() as folder:
        checks = [Job(job.name, job.config, _check, Path(folder, str(n))) for n, job in enumerate(distinct.values())]
        pool = JobPool(checks, count_cores(), show=lambda job, line: None, shares_machine=False)
        pool.run()
    return {name: problem for name, key in keys.items() if (problem := pool.failures[distinct[key].name])}


def _key(config: Config) -> str:
    """Seeds of one run pass or fail together."""
    nameless = config.with_changes({"trainer": {"seed": 0, "experiment_name": ""}, "output": {"dir": ""}})
    return repr(nameless)


def _check(config: Config) -> None:
    from ragen.runtime.preflight import check_settings  # slow to import

    check_settings(config, training=True)
