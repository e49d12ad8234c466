"""Checks every job before the first starts. Models and hardware are left to the job: an earlier one may supply them."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from ragen.settings.schema import Config
from ragen.sweeps.job import Job
from ragen.sweeps.pool import Pool
from ragen.workers.hardware import count_cores


def problems_of(jobs: Sequence[Job]) -> dict[str, str]:
    """What is wrong with each job that cannot train. A check imports the user's code, so it has its own process."""
    keys = {job.name: _key(job.config) for job in jobs}
    distinct = {keys[job.name]: job for job in jobs}
    with tempfile.TemporaryDirectory() as folder:
        checks = [Job(job.name, job.config, _check, Path(folder, str(n))) for n, job in enumerate(distinct.values())]
        pool = Pool(checks, count_cores(), show=lambda job, line: None, shares_machine=False)
        pool.run()
    return {name: problem for name, key in keys.items() if (problem := pool.failures[distinct[key].name])}


def _key(config: Config) -> str:
    """Seeds of one run pass or fail together."""
    nameless = config.with_changes({"trainer": {"seed": 0, "experiment_name": ""}, "output": {"dir": ""}})
    return repr(nameless)


def _check(config: Config) -> None:
    from ragen.runtime.preflight import check_settings  # slow to import

    check_settings(config, training=True)
