"""Sweeps of real training runs, as a user starts them."""

import json
import re
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from tests.support import ROOT, SMALL_RUN, read_lines, run_python
from tests.sweeps.test_jobs import wait_until_gone
from tests.workers.machines import Network

pytestmark = pytest.mark.large
RAGEN = Path(sys.executable).with_name("ragen")


def test_a_sweep_that_is_killed_halfway_ends_with_the_table_and_does_no_run_twice(tmp_path):
    steps = "trainer.total_training_steps=10", "trainer.save_freq=1"
    command = RAGEN, "sweep", ROOT / "examples/ablations/critic.yaml", *SMALL_RUN, *steps
    with subprocess.Popen([sys.executable, *command], cwd=tmp_path, stdout=subprocess.PIPE, text=True) as sweep:
        next(line for line in sweep.stdout if re.match(r"grpo/seed-2 +\| step +2/", line))
        started = psutil.Process(sweep.pid).children(recursive=True)
        sweep.kill()
    assert started and wait_until_gone(started)
    folder = tmp_path / "results" / "critic"
    finished = {file: file.stat().st_mtime_ns for file in folder.glob("*/seed-1/**/*")}

    again = run_python(*command, "--parallel", 2, cwd=tmp_path)
    assert again.returncode == 0 and "4 of 4 jobs finished (2 before this start)" in again.stdout, again.stderr
    assert finished == {file: file.stat().st_mtime_ns for file in folder.glob("*/seed-1/**/*")}
    [resume] = json.loads((folder / "grpo/seed-2/run.json").read_text())["resumes"]
    assert resume["step"] >= 2 and not re.search(r"grpo/seed-2 +\| step +[12]/", again.stdout)
    for name in ("grpo", "ppo"):
        runs = [read_lines(folder / name / f"seed-{seed}" / "metrics.jsonl") for seed in (1, 2)]
        assert all([line["step"] for line in lines] == list(range(11)) for lines in runs)
        mean = sum(lines[-1]["val-env/FrozenLake/success"] for lines in runs) / 2
        assert re.search(rf"^{name} +10 +2 +{mean:.3f} +\S+ to \S+ ", again.stdout, re.MULTILINE)
    assert (folder / "compare.png").exists() and "Hypothesis" in (folder / "compare.txt").read_text()


def test_jobs_take_turns_on_a_cluster_with_room_for_one(tmp_path):
    on_cluster = "trainer.launcher=ray", "trainer.ray_address=auto", "trainer.cluster_timeout_s=2"
    sweep = "--config-name", "tiny", *SMALL_RUN, *on_cluster, "-m", "trainer.seed=1,2", "--parallel", 2
    with closing(Network()) as network:
        head = network.add()
        head.start_ray(head, "--num-cpus=1", "--num-gpus=0")
        output = head.check(sys.executable, RAGEN, "train", *sweep, cwd=tmp_path)
    assert "It will try again" in output and "2 of 2 jobs finished" in output
    assert output.count("Reserved 1 CPU rank") == 2
