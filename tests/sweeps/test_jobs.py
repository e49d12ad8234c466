import signal
import subprocess
import sys
import time
from collections import defaultdict

import psutil
import pytest

from ragen.sweeps.jobs import JobPool
from tests.support import ROOT, is_alive
from tests.sweeps import made_up
from tests.sweeps.made_up import job

SWEEP_THAT_LASTS = """
import pathlib, sys
from ragen.exit_handling import short_errors
from ragen.sweeps.jobs import JobPool
from tests.sweeps.made_up import job, lasts
with short_errors():
    jobs = [job(pathlib.Path(sys.argv[1]), name, lasts) for name in "abc"]
    JobPool(jobs, 2, lambda job, line: print(line, flush=True)).run()
"""


def run(jobs, parallel):
    said = defaultdict(list)
    pool = JobPool(jobs, parallel, lambda job, line: said[job.name].append(line))
    pool.run()
    return pool.failures, said


def wait_until_gone(processes):
    deadline = time.monotonic() + 120
    while any(map(is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return not any(map(is_alive, processes))


def test_any_crash_costs_its_own_job_alone(tmp_path):
    names = ["raises", "is_refused", "exits", "is_killed", "succeeds"]
    failures, said = run([job(tmp_path, name, getattr(made_up, name)) for name in names], parallel=1)
    assert failures.pop("raises").startswith("KeyError: 'missing' (made_up.py:")
    assert "signal 9" in failures["is_killed"] and "memory" in failures.pop("is_killed")
    assert failures == {
        "is_refused": "The first line.\nThe second line.",
        "exits": "It exited with status 7.",
        "succeeds": None,
    }
    assert "Traceback" in (tmp_path / "raises" / "job.log").read_text()
    assert (tmp_path / "succeeds" / "job.log").read_text() == "all is well\n"
    orphan = int(said["is_killed"][-1])
    assert wait_until_gone([process for process in psutil.process_iter() if process.pid == orphan])


def test_jobs_run_at_once_and_share_the_cores(tmp_path):
    jobs = [job(tmp_path, name, made_up.meets_the_others) for name in "abc"]
    jobs.append(job(tmp_path, "d", made_up.tells_its_threads, "trainer.n_gpus_per_node=2", "trainer.device=cpu"))
    failures, said = run(jobs, parallel=3)
    assert failures == dict.fromkeys("abcd") and said["d"][-1] == "2"


def test_a_job_has_gpus_of_its_own_and_waits_until_all_of_them_are_free(tmp_path, monkeypatch):
    monkeypatch.setattr("ragen.workers.hardware.has_cpu_torch", lambda: False)
    sizes, listed = {"a": 2, "b": 1, "c": 3}, "system.CUDA_VISIBLE_DEVICES='4,5,7'"
    jobs = [job(tmp_path, n, made_up.tells_its_share, listed, f"trainer.n_gpus_per_node={k}") for n, k in sizes.items()]
    _, said = run(jobs, parallel=3)
    assert [said[name][-1] for name in sizes] == ["4,5 None", "7 None", "4,5,7 None"]


def test_a_job_that_a_cluster_refuses_fails_only_once_it_has_tried_alone(tmp_path):
    failures, _ = run([job(tmp_path, name, made_up.finds_no_room) for name in "ab"], parallel=2)
    assert failures == {"a": "No room.", "b": "No room."}
    assert all((tmp_path / name / "job.log").read_text().count("No room.") >= 2 for name in "ab")


@pytest.mark.large
@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_no_job_outlives_its_sweep(tmp_path, stop, status):
    command = [sys.executable, "-c", SWEEP_THAT_LASTS, tmp_path]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as sweep:
        announced = (line.split()[1:] for line in sweep.stdout if line.startswith("pids"))
        started = [psutil.Process(int(pid)) for pid in next(announced) + next(announced)]
        sweep.send_signal(stop)
        sweep.communicate(timeout=300)
    assert sweep.returncode == status and wait_until_gone(started)
    assert sorted(file.stem for file in tmp_path.glob("*.saved")) == ([] if stop == signal.SIGKILL else ["a", "b"])
    assert not (tmp_path / "c").exists()
