"""Real Ray clusters, whose nodes are namespaces. Their GPUs are only numbers that Ray was told of."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from ragen.settings.stored import checkpoints_in
from tests.support import ROOT, SMALL_RUN, results_of
from tests.workers.machines import PORT, Network

pytestmark = pytest.mark.large

# Ray's head would take up to a minute to give up on a silent node.
WATCHFUL = {"RAY_health_check_period_ms": "500", "RAY_health_check_timeout_ms": "3000"}
TWO_NODES = ["trainer.nnodes=2", "trainer.cluster_timeout_s=300"]


def add_nodes(network, head, *flags, **variables):
    machines = [network.add(), network.add()]
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda machine: machine.start_ray(head, *flags, **variables), machines))


@pytest.fixture(scope="module")
def cluster():
    """A head with nothing to offer, and two nodes with 3 CPUs and 5 GPUs each."""
    with closing(Network()) as network:
        head = network.add()
        head.start_ray(head, "--num-cpus=0", "--num-gpus=0")
        yield head, *add_nodes(network, head, "--num-cpus=3", "--num-gpus=5", CUDA_VISIBLE_DEVICES="7,6,5,4,3")


def ask(machine, function, argument, **options):
    output = machine.check(sys.executable, "-m", "tests.workers.on_cluster", function, json.dumps(argument), **options)
    return json.loads(output.splitlines()[-1])


def test_ranks_fill_one_node_after_another_on_the_gpus_that_are_free_and_nothing_stays_behind(cluster):
    replica = "actor_rollout_ref.rollout={name: vllm, replicas: 1, tensor_model_parallel_size: 2}"
    found = ask(cluster[0], "places", [*TWO_NODES, "trainer.n_gpus_per_node=2", replica])
    *ranks, beside, replica = found["actors"]
    assert found["hardware"] == "4 GPUs, bfloat16"
    assert ranks[0]["ip"] == ranks[1]["ip"] != ranks[2]["ip"] == ranks[3]["ip"] == beside["ip"]
    assert sorted(ranks[0]["gpus"] + ranks[1]["gpus"]) == sorted(ranks[2]["gpus"] + ranks[3]["gpus"]) == [1, 2]
    assert (beside["gpus"], replica["gpus"]) == ([], [3, 4])
    for actor in found["actors"]:
        card = f"lan{actor['ip'][-1]}"
        assert (actor["visible"], actor["cards"]) == ("7,6,5,4,3", [card, f"={card}"])
    assert found["left"] == []


def test_a_lack_of_room_says_what_was_asked_and_what_is_there(cluster):
    replicas = "actor_rollout_ref.rollout={replicas: 2, tensor_model_parallel_size: 5}"
    cases = [["trainer.nnodes=3", "trainer.device=cpu"], ["trainer.nnodes=2", replicas]]
    nodes, gpus = ask(cluster[0], "refusals", [[*case, "trainer.cluster_timeout_s=1"] for case in cases])
    assert nodes.startswith("This run needs 3 nodes (trainer.nnodes) with 1 CPU free (trainer.n_gpus_per_node). After")
    assert "with 1 GPU and 1 CPU free" in gpus and "besides, 2 x 5 GPUs (tensor_model_parallel_size)" in gpus
    for message in (nodes, gpus):
        assert "has 3 live nodes:\n  10.7.0.1: no GPU, no CPU\n  10.7.0.2: " in message
        assert "of 5 GPUs free" in message and "raise trainer.cluster_timeout_s" in message


def test_what_a_node_lacks_is_named_before_any_model_loads(cluster, tmp_path):
    head, second, third = cluster
    for machine, text in zip(cluster, ("new", "new", "old"), strict=True):
        (machine.disk / "stale.py").write_text(f"# {text}")
        (machine.disk / "model").mkdir()
        (machine.disk / "model" / "config.json").write_text("{}")
        (machine.disk / "model" / "model.safetensors").write_text(text)
    for machine in (head, third):
        (machine.disk / "missing.py").touch()
    cases = {
        "trainer.local_log_dir=/mnt/runs": "/mnt/runs is not the folder that the driver sees. Set trainer.local_",
        "algorithm.policy_loss=missing.py:loss": f"On the node {second.ip}: There is no file missing.py.",
        "algorithm.policy_loss=stale.py:loss": f"The node {third.ip} has another version of stale.py",
        "model_path=./model": f"The node {third.ip} has another version of ./model",
    }
    common = [*TWO_NODES, "trainer.device=cpu", f"trainer.local_log_dir={tmp_path}"]
    errors = ask(head, "refusals", [[*common, case] for case in cases], cwd="/mnt")
    for expected, error in zip(cases.values(), errors, strict=True):
        assert expected in error
    assert list(tmp_path.iterdir()) == []


class Run:
    """A run of four steps that can be made to freeze in the update after a checkpoint, so that a node dies in it."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "loss.py").write_text("from tests.trainer.faults import faulty_ppo\n")

    def start(self, machine, *overrides, freeze_after=None):
        self.freeze_after(freeze_after)
        settings = [
            "trainer={launcher: ray, total_training_steps: 4, save_freq: 1, experiment_name: run, local_log_dir: .}",
            "algorithm={policy_loss: 'loss.py:faulty_ppo', options: {fault: hang, after: gate, once: frozen}}",
        ]
        command = [sys.executable, ROOT / "train.py", "--config-name", "tiny", *SMALL_RUN, *settings, *overrides]
        self.process = machine.start(*command, cwd=self.folder)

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


def test_two_nodes_train_one_model_and_no_death_of_a_node_or_the_head_changes_it(tmp_path):
    (tmp_path / "alone").mkdir()
    run, alone = Run(tmp_path), Run(tmp_path / "alone")
    with closing(Network()) as network:
        head = network.add()
        head.start_ray(head, "--num-cpus=0", **WATCHFUL)
        first, second = add_nodes(network, head, "--num-cpus=1")
        on_cluster = [*TWO_NODES, f"trainer.ray_address={head.ip}:{PORT}"]

        # With no other node to be had, the run stops.
        run.start(head, *on_cluster, "trainer.cluster_timeout_s=5", freeze_after=1)
        run.wait_until_frozen()
        first.unplug()
        first.kill()
        status, output = run.end(120)
        error = output.partition("error: ")[2]
        assert status == 1 and error.startswith("This run needs 2 nodes"), output
        assert f"dead: {first.ip}" in error and "To go on from run/global_step_1" in error

        # It resumes on a node that joins late, and when that one dies too, it waits for the next.
        run.start(second, *on_cluster, freeze_after=2)
        third = network.add().start_ray(head, "--num-cpus=1")
        run.wait_until_frozen()
        third.kill()
        run.freeze_after(3)
        network.add().start_ray(head, "--num-cpus=1")
        run.wait_until_frozen()

        head.unplug()
        head.kill()
        alone.start(network.add(), "trainer.n_gpus_per_node=2")
        status, output = run.end(120)
        assert "Resuming from run/global_step_1" in output and "Restarting (1 of 3)" in output, output
        assert status == 1 and "error: The Ray cluster's head has stopped answering" in output, output
        assert checkpoints_in(tmp_path / "run")[-1].name == "global_step_3"

        run.start(network.add(), "trainer.n_gpus_per_node=2")
        for status, output in (run.end(), alone.end()):
            assert status == 0, output
    assert results_of(tmp_path / "run") == results_of(tmp_path / "alone" / "run")
