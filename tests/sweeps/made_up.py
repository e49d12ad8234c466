"""Run folders with chosen scores, and jobs that train nothing."""

import functools
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from ragen import load_config
from ragen.errors import ClusterError, ConfigError
from ragen.sweeps.jobs import Job
from ragen.tracking.manifest import write_manifest
from ragen.workers.hardware import choose_hardware

SUCCESS = "val-env/FrozenLake/success"


@functools.cache
def tiny(*overrides):
    return load_config("tiny", ["trainer.total_training_steps=2", *overrides])


def config_of(folder, name, seed, *overrides):
    return tiny(*overrides).with_changes(
        {"trainer": {"local_log_dir": str(folder), "experiment_name": name, "seed": seed}}
    )


def write_run(folder, name, seed, scores, *overrides, inputs=None, **other_metrics):
    """`scores` are those of steps 0, 1 and so on."""
    run = folder / name
    write_manifest(run, config_of(folder, name, seed, *overrides), resumed_at=None, inputs=inputs or {})
    constant = {f"{SUCCESS}_low": 0.0, "val-env/FrozenLake/random_success": 0.25, **other_metrics}
    lines = [json.dumps({"step": step, SUCCESS: score, **constant}) + "\n" for step, score in enumerate(scores)]
    (run / "metrics.jsonl").write_text("".join(lines))
    return run


def job(folder, name, work, *overrides):
    return Job(name, config_of(folder, name, 0, *overrides), work, folder / name / "job.log")


def _folder(config):
    return Path(config.trainer.local_log_dir)


def succeeds(config):
    print("all is well")


def raises(config):
    return {}["missing"]


def is_refused(config):
    raise ConfigError("The first line.\nThe second line.")


def exits(config):
    os._exit(7)


def is_killed(config):
    print(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"]).pid)
    os.kill(os.getpid(), signal.SIGKILL)


def tells_its_share(config):
    print(os.environ.get("CUDA_VISIBLE_DEVICES"), config.system.CUDA_VISIBLE_DEVICES)


def tells_its_threads(config):
    import ragen.workers.hardware

    os.environ.pop("OMP_NUM_THREADS", None)
    ragen.workers.hardware.count_cores = lambda: 12
    print(choose_hardware(config, training=True).threads)


def meets_the_others(config):
    """It ends only if three jobs run at once."""
    (_folder(config) / f"{os.getpid()}.here").touch()
    while len(list(_folder(config).glob("*.here"))) < 3:
        time.sleep(0.05)


def finds_no_room(config):
    raise ClusterError("No room.")


def lasts(config):
    helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], process_group=0)
    try:
        print("pids", os.getpid(), helper.pid)
        time.sleep(600)
    finally:
        (_folder(config) / f"{config.trainer.experiment_name}.saved").touch()
