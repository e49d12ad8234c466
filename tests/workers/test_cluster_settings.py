"""What is settled about a cluster before Ray is asked."""

import contextlib
import http.server
import os
import socket
import threading
from concurrent.futures import Future
from pathlib import Path
from unittest import mock

import pytest

from ragen import load_config
from ragen.errors import ClusterError, ConfigError, RagenError, WorkerDied
from ragen.runtime.preflight import check_training_settings
from ragen.settings.checks import JOB_VARIABLE, split_address
from ragen.tracking.manifest import write_manifest
from ragen.workers import hardware
from ragen.workers.cluster import node_checks
from ragen.workers.cluster.cluster import Cluster, find_head
from ragen.workers.cluster.launcher import Watchdog
from ragen.workers.cluster.placement import Node, describe
from ragen.workers.hardware import choose_hardware

AUTO = "trainer.ray_address=auto"


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        ("trainer.nnodes=2", "a private Ray cluster has one node"),
        ("trainer.ray_address=head", "Write the head's HOST:PORT"),
        ("trainer.ray_address=head:99999", "Write the head's HOST:PORT"),
        ("trainer.ray_address=ray://head:10001", "must start on one of the cluster's nodes"),
        (f"{AUTO} trainer.launcher=inline", "does not use Ray"),
        (f"{AUTO} system.CUDA_VISIBLE_DEVICES=0", "before its `ray start`"),
        (f"{AUTO} trainer.nnodes=3 micro_batch_size_per_gpu=4", r"x trainer.nnodes \(3\). Set ppo_mini_batch_size=132"),
    ],
)
def test_mistakes_are_refused(overrides, said):
    with pytest.raises(ConfigError, match=said):
        check_training_settings(load_config("tiny", overrides.split()))


def test_addresses_of_each_kind_are_read():
    found = [split_address(text, "key") for text in ("10.0.0.1:6379", "head.my-space.svc:1", "[fd00::1]:6379")]
    assert found == [("10.0.0.1", 6379), ("head.my-space.svc", 1), ("fd00::1", 6379)]


def test_a_ray_job_must_use_its_cluster_and_a_folder_that_lasts(monkeypatch, tmp_path):
    unpacked = tmp_path / "working_dir_files" / "package"
    unpacked.mkdir(parents=True)
    monkeypatch.chdir(unpacked)
    monkeypatch.setenv(JOB_VARIABLE, "{}")
    with pytest.raises(ConfigError, match=AUTO):
        check_training_settings(load_config("tiny"))
    with pytest.raises(ConfigError, match="Ray may delete"):
        check_training_settings(load_config("tiny", [AUTO]))


def test_an_address_with_no_head_is_told_from_one_with_another_server():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(ClusterError, match=r"No Ray head answers at 127.0.0.1:\d+ .*refused"):
            find_head(f"127.0.0.1:{silent.getsockname()[1]}")
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.handle_request).start()
        with pytest.raises(ClusterError, match="is not a Ray head; it may be the dashboard"):
            find_head(f"127.0.0.1:{server.server_port}")


def test_a_private_ray_that_does_not_start_is_explained(monkeypatch):
    monkeypatch.setattr("ragen.workers.cluster.cluster.loopback_only", contextlib.nullcontext)  # its settings last
    config = load_config("tiny", ["trainer.device=cpu"])
    too_slow = mock.patch("ray.init", side_effect=Exception("The current node timed out during startup."))
    said = "Ray did not start: The current node timed out during startup. On a busy .* trainer.launcher=inline"
    with mock.patch.dict(os.environ), too_slow, pytest.raises(RagenError, match=said):
        Cluster(config, choose_hardware(config, True))


def test_a_driver_with_no_gpu_asks_the_cluster_for_some_if_the_model_is_large():
    large = choose_hardware(load_config("base", [AUTO, "trainer.nnodes=2", "trainer.n_gpus_per_node=4"]), True)
    assert (large.device, large.ranks, str(large)) == ("cuda", 8, "8 workers of the Ray cluster at auto")
    assert choose_hardware(load_config("tiny", [AUTO]), True).device == "cpu"
    assert choose_hardware(load_config("base", ["actor_rollout_ref.rollout.name=api"]), False).ranks == 0


def test_replicas_count_towards_one_machines_gpus(monkeypatch):
    config = load_config("tiny", ["actor_rollout_ref.rollout={replicas: 2, tensor_model_parallel_size: 2}"])
    monkeypatch.setattr(hardware, "_count_gpus", lambda: 5)
    assert str(choose_hardware(config, True)) == "1 GPU, bfloat16"
    monkeypatch.setattr(hardware, "_count_gpus", lambda: 4)
    with pytest.raises(ConfigError, match="replicas takes 2 x 2 more, but PyTorch sees 4"):
        choose_hardware(config, True)


def test_a_large_cluster_is_described_in_a_few_lines():
    nodes = [Node(str(n), f"10.0.0.{n}", is_alive=n < 20, cpus=64, gpus=8) for n in range(21)]
    free = {str(n): {"CPU": 64, "GPU": 8} if n < 5 else {"CPU": 56} for n in range(20)}
    assert describe(nodes, free).splitlines()[1:] == [
        "  15 nodes: 0 of 8 GPUs free, 56 of 64 CPUs free",
        "  5 nodes: 8 of 8 GPUs free, 64 of 64 CPUs free",
        "  dead: 10.0.0.20",
    ]


def test_nodes_are_compared_by_the_code_that_workers_run(monkeypatch):
    monkeypatch.setattr(node_checks, "_digest", list)
    compared = node_checks._contents(load_config("tiny"), training=False, on_gpus=False)["RAGEN"]
    assert Path(hardware.__file__) in compared


def test_a_lost_node_fails_the_calls_that_wait_and_those_that_follow():
    watchdog, death, before, after = Watchdog(None), WorkerDied("gone"), Future(), Future()
    watchdog.watch(before, "Worker 0")
    watchdog.give_up(death)
    watchdog.watch(after, "Worker 0")
    assert before.exception(0) is after.exception(0) is death


def test_a_runs_evaluation_leaves_its_cluster_and_servers_behind(tmp_path):
    rollout = "{name: vllm_server, server_urls: ['http://gpu:8000'], replicas: 2, tensor_model_parallel_size: 2}"
    trained = load_config("tiny", [AUTO, "trainer={nnodes: 2, max_lag: 2}", f"actor_rollout_ref.rollout={rollout}"])
    write_manifest(tmp_path, trained, resumed_at=None, inputs={})
    (tmp_path / "global_step_1" / "actor").mkdir(parents=True)
    config, plain = load_config(str(tmp_path)), load_config("tiny")
    assert config.actor_rollout_ref.rollout == plain.actor_rollout_ref.rollout
    assert (config.trainer.nnodes, config.trainer.ray_address, config.trainer.max_lag) == (1, None, 0)
