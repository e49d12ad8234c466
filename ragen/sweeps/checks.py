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
    from ragen.engine.api.checks import check_api
    from ragen.llm_agent.custom_reward import load_reward_function
    from ragen.llm_agent.es_manager import build_factory
    from ragen.plugins import load_credit_function, load_loss_function
    from ragen.settings.checks import check_evaluation, check_training
    from ragen.tracking.trackers.group import check_trackers
    from ragen.workers.samplers.choice import check_engine

    check_api(config, training=True)
    check_engine(config, training=True)
    check_evaluation(config)
    check_training(config)
    for tag in dict.fromkeys([*config.es_manager.val.group_tags(), *config.es_manager.train_tags()]):
        build_factory(tag, config)
    load_reward_function(config)
    check_trackers(config)
    if ":" in config.algorithm.adv_estimator:
        load_credit_function(config.algorithm.adv_estimator)
    if ":" in config.algorithm.policy_loss:
        load_loss_function(config.algorithm.policy_loss)
