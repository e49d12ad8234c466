"""One run on two Ray ranks. Whatever dies on the way, a worker, the driver, a node or the head, it ends the same."""

import signal
import sys
import time
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest

import ragen
from ragen.settings.stored import checkpoints_in
from tests.support import LOOPBACK, PPO, ROOT, is_alive, read_lines, results_of, run_cut_off
from tests.trainer.faults import CRASH
from tests.workers.machines import PORT, Network

pytestmark = pytest.mark.large

SETTINGS = [*PPO, "trainer={launcher: ray, n_gpus_per_node: 2, total_training_steps: 4, save_freq: 1, test_freq: 2}"]
COMMAND = [ROOT / "train.py", "--config-name", "tiny", *SETTINGS, "trainer.local_log_dir=."]
# Ray's head would take up to a minute to give up on a silent node.
WATCHFUL = {"RAY_health_check_period_ms": "500", "RAY_health_check_timeout_ms": "3000"}


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """As on the cluster's nodes. Another number of threads would round differently."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        yield


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, one_thread):
    folder = tmp_path_factory.mktemp("unbroken")
    _, addresses = run_cut_off(*COMMAND, cwd=folder)
    return SimpleNamespace(run=folder / "run", results=results_of(folder / "run"), addresses=addresses)


def train(folder, *overrides):
    return ragen.train("tiny", [*SETTINGS, f"trainer.local_log_dir={folder}", *overrides]).run_dir


def test_it_talks_only_to_loopback(unbroken):
    assert unbroken.addresses and unbroken.addresses <= LOOPBACK


def test_the_ranks_sample_from_the_weights_that_they_trained(unbroken):
    _, *steps = read_lines(unbroken.run / "metrics.jsonl")
    assert [line["rollout/logprob_gap_max"] < 1e-3 and line["actor/grad_norm"] > 0 for line in steps] == [True] * 4


def test_a_dead_and_then_a_frozen_worker_are_restarted(unbroken, tmp_path, capsys):
    def after(step, fault):
        return f"fault: {fault}, after: '{tmp_path}/run/global_step_{step}', once: '{tmp_path}/{fault}'"

    faults = f"algorithm.options={{{after(1, 'SIGKILL')}, then: {{{after(2, 'hang')}}}}}"
    run = train(tmp_path, CRASH, faults, "trainer.worker_timeout_s=60")
    first, second = (line for line in capsys.readouterr().err.splitlines() if "Restarting" in line)
    assert "died" in first and "Restarting (1 of 3)" in first
    assert "gave no answer in 60 s" in second and "Restarting (2 of 3)" in second
    assert results_of(run) == unbroken.results


def test_sigkill_during_a_save_loses_nothing_and_no_process_outlives_it(unbroken, tmp_path):
    with psutil.Popen([sys.executable, *COMMAND], cwd=tmp_path, start_new_session=True) as driver:

        def wait_for(pattern, seconds):
            while driver.poll() is None and not any(tmp_path.glob(f"run/{pattern}")):
                time.sleep(seconds)

        wait_for("global_step_*", 0.05)
        cluster = driver.children(recursive=True)
        wait_for(".global_step_3.*", 0.001)
        driver.kill()
    assert driver.returncode == -signal.SIGKILL
    assert results_of(train(tmp_path)) == unbroken.results
    for _ in range(180):  # Ray's two agents first spend a minute on reporting the death to the cluster
        if not any(map(is_alive, cluster)):
            break
        time.sleep(1)
    assert list(filter(is_alive, cluster)) == []


class RunOnMachine:
    """The run can be made to freeze in the update after a checkpoint, so that a node dies in it."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "loss.py").write_text("from tests.trainer.faults import faulty_ppo\n")

    def start(self, machine, *overrides, freeze_after=None):
        self.freeze_after(freeze_after)
        freezing = "algorithm={policy_loss: 'loss.py:faulty_ppo', options: {fault: hang, after: gate, once: frozen}}"
        self.process = machine.start(sys.executable, *COMMAND, freezing, *overrides, cwd=self.folder)

    def freeze_after(self, step):
        (self.folder / "gate").unlink(missing_ok=True)
        (self.folder / "gate").symlink_to(f"run/global_step_{step}")
        (self.folder / "frozen").unlink(missing_ok=True)

    def wait_until_frozen(self):
        deadline = time.monotonic() + 900
        while not (self.folder / "frozen").exists():
            assert self.process.poll() is None and time.monotonic() < deadline, self.end(1)
            time.sleep(0.1)

    def end(self, seconds=900):
        output, _ = self.process.communicate(timeout=seconds)
        return self.process.returncode, output


def test_two_nodes_train_the_same_model_whether_a_node_dies_or_the_head(unbroken, tmp_path):
    run = RunOnMachine(tmp_path)
    with closing(Network()) as network:
        head = network.add()
        head.start_ray(head, "--num-cpus=0", **WATCHFUL)
        first, second = network.add_two_nodes(head, "--num-cpus=1")
        on_cluster = f"trainer={{nnodes: 2, n_gpus_per_node: 1, ray_address: '{head.ip}:{PORT}'}}"

        # With no other node to be had, the run stops.
        run.start(head, on_cluster, "trainer.cluster_timeout_s=5", freeze_after=1)
        run.wait_until_frozen()
        first.unplug()
        first.kill()
        status, output = run.end(120)
        error = output.partition("error: ")[2]
        assert status == 1 and error.startswith("This run needs 2 nodes"), output
        assert f"dead: {first.ip}" in error and "To go on from run/global_step_1" in error

        # It resumes on a node that joins late, and when that one dies too, it waits for the next.
        run.start(second, on_cluster, "trainer.cluster_timeout_s=300", freeze_after=2)
        third = network.add().start_ray(head, "--num-cpus=1")
        run.wait_until_frozen()
        third.kill()
        run.freeze_after(3)
        network.add().start_ray(head, "--num-cpus=1")
        run.wait_until_frozen()

        head.unplug()
        head.kill()
        status, output = run.end(120)
        assert "Resuming from run/global_step_1" in output and "Restarting (1 of 3)" in output, output
        assert status == 1 and "error: The Ray cluster's head has stopped answering" in output, output
        assert checkpoints_in(tmp_path / "run")[-1].name == "global_step_3"

        run.start(network.add())
        status, output = run.end()
        assert status == 0, output
    assert results_of(tmp_path / "run") == unbroken.results
