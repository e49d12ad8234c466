"""Real Ray clusters, whose nodes are namespaces. Their GPUs are only numbers that Ray was told of."""

import json
import sys
from contextlib import closing

import pytest

from tests.workers.machines import Network

pytestmark = pytest.mark.large

TWO_NODES = ["trainer.nnodes=2", "trainer.cluster_timeout_s=300"]


@pytest.fixture(scope="module")
def cluster():
    """A head with nothing to offer, and two nodes with 3 CPUs and 5 GPUs each."""
    with closing(Network()) as network:
        head = network.add()
        head.start_ray(head, "--num-cpus=0", "--num-gpus=0")
        yield head, *network.add_two_nodes(head, "--num-cpus=3", "--num-gpus=5", CUDA_VISIBLE_DEVICES="7,6,5,4,3")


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
