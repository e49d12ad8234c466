"""What the cluster tests run on one of their machines: `python -m tests.workers.on_cluster FUNCTION JSON`."""

import json
import os
import sys
import time
from contextlib import closing

import ray

from ragen import load_config
from ragen.errors import RagenError
from ragen.workers.cluster.cluster import Cluster
from ragen.workers.hardware import assigned_gpus, choose_hardware


@ray.remote
class Witness:
    def tell(self):
        return {
            "ip": ray.util.get_node_ip_address(),
            "gpus": assigned_gpus(),
            "visible": os.environ.get("CUDA_VISIBLE_DEVICES"),
            "cards": [os.environ.get(f"{library}_SOCKET_IFNAME") for library in ("GLOO", "NCCL")],
        }


def _open(overrides):
    config = load_config("tiny", ["trainer.ray_address=auto", *overrides])
    return config, Cluster(config, choose_hardware(config, training=True))


def places(overrides):
    """Where the actors go when another job holds each node's first GPU, and what is left afterwards."""
    ray.init(address="auto", namespace="other", logging_level="ERROR")
    others = [
        Witness.options(num_gpus=1, resources={f"node:{ip}": 0.01}, name=ip, lifetime="detached").remote()
        for ip in ("10.7.0.2", "10.7.0.3")
    ]
    ray.get([other.tell.remote() for other in others])
    ray.shutdown()
    _, cluster = _open(overrides)
    with closing(cluster):
        options = [*map(cluster.worker, range(4)), cluster.beside_worker(3), cluster.replica(0)]
        actors = [Witness.options(**place).remote() for place in options]
        found = {"hardware": str(cluster.hardware), "actors": ray.get([actor.tell.remote() for actor in actors])}
    ray.init(address="auto", namespace="other", logging_level="ERROR")
    for ip in ("10.7.0.2", "10.7.0.3"):
        ray.kill(ray.get_actor(ip))
    deadline = time.monotonic() + 120
    while _left_over() and time.monotonic() < deadline:
        time.sleep(0.2)
    return found | {"left": _left_over()}


def _left_over():
    states = [entry["state"] for entry in ray.util.placement_group_table().values()]
    states += [entry["State"] for entry in ray._private.state.actors().values()]
    return [state for state in states if state not in ("REMOVED", "DEAD")]


def refusals(cases):
    """For each list of overrides, the error that comes before any worker starts, or None."""
    errors = []
    for overrides in cases:
        try:
            config, cluster = _open(overrides)
            with closing(cluster):
                cluster.prepare_ranks(config, training=True)
            errors.append(None)
        except RagenError as error:
            errors.append(str(error))
    return errors


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](json.loads(sys.argv[2]))))
