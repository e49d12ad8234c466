"""A cluster's nodes: listing them, noticing when one dies, and reserving GPUs or CPUs on them as placement groups."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Collection, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from ragen.errors import ClusterError, RagenError, WorkerDied
from ragen.patches import joined_ray
from ragen.settings.schema import Config
from ragen.workers.hardware import counted, own_replicas

POLL_S = 2
MISSED_POLLS = 4
"""After so many in a row, the head counts as dead. Ray itself would end this process, uncleanly, after a minute."""


@dataclass(frozen=True)
class Node:
    id: str
    ip: str
    is_alive: bool
    cpus: int
    gpus: int


def list_nodes() -> list[Node] | None:
    """The dead ones too. None means that the head does not answer."""
    records = joined_ray.node_records()
    if records is None:
        return None
    nodes = [
        Node(
            record.node_id.hex(),
            record.node_manager_address,
            record.state == record.ALIVE,
            *(int(record.resources_total.get(kind, 0)) for kind in ("CPU", "GPU")),
        )
        for record in records
    ]
    return sorted(nodes, key=lambda node: (not node.is_alive, node.ip))


def head_is_gone() -> ClusterError:
    return ClusterError("The Ray cluster's head has stopped answering. Start the cluster again.")


class NodeMonitor:
    """Sets `loss` when a node or the head dies. Ray would let an actor that has yet to start there wait for ever."""

    def __init__(self, node_ids: Collection[str], loss: Future[RagenError]) -> None:
        self._ids, self._loss = node_ids, loss
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._poll, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _poll(self) -> None:
        missed = 0
        while not self._loss.done() and not self._closed.wait(POLL_S):
            nodes = list_nodes()
            missed = missed + 1 if nodes is None else 0
            if missed == MISSED_POLLS:
                self._loss.set_result(head_is_gone())
            elif dead := [node.ip for node in nodes or () if node.id in self._ids and not node.is_alive]:
                self._loss.set_result(WorkerDied(f"The node {' and '.join(dead)} has died or left the cluster."))


log = logging.getLogger(__name__)

QUIET_WAIT_S = 5
MAX_NODES_SHOWN = 8


class Placement:
    """One bundle for each node's workers, so that consecutive ranks are neighbours, and one for each replica."""

    def __init__(self, config: Config, on_gpus: bool) -> None:
        import ray

        self.on_gpus = on_gpus
        self._nodes, self._per_node = config.trainer.nnodes, config.trainer.n_gpus_per_node
        self._replica_count = own_replicas(config, on_gpus)
        self._replica_gpus = config.actor_rollout_ref.rollout.tensor_model_parallel_size
        bundle = dict.fromkeys(["CPU", "GPU"] if on_gpus else ["CPU"], self._per_node)
        self._groups = [ray.util.placement_group([bundle] * self._nodes, "STRICT_SPREAD")]

    def wait(self, seconds: float) -> bool:
        """Whether all is reserved. Replicas ask last, or they could take a part of a node that workers need whole."""
        import ray

        if not self._groups[0].wait(seconds):
            return False
        if self._replica_count and len(self._groups) == 1:
            bundle = {"GPU": self._replica_gpus} if self.on_gpus else {"CPU": 1}
            self._groups.append(ray.util.placement_group([bundle] * self._replica_count, "PACK"))
        return self._groups[-1].wait(seconds)

    def beside_worker(self, rank: int) -> dict[str, Any]:
        return _inside(self._groups[0], rank // self._per_node)

    def with_replica(self, number: int) -> dict[str, Any]:
        return _inside(self._groups[1], number)

    def node_ids(self) -> list[str]:
        """The workers' nodes in the order of their ranks, then the replicas'."""
        import ray

        tables = [ray.util.placement_group_table(group)["bundles_to_node_id"] for group in self._groups]
        return list(dict.fromkeys(table[index] for table in tables for index in sorted(table)))

    def release(self) -> None:
        """Ray kills the actors that are in it."""
        import ray

        while self._groups:
            ray.util.remove_placement_group(self._groups.pop())

    def __str__(self) -> str:
        each = counted(self._per_node, "CPU")
        each = f"{counted(self._per_node, 'GPU')} and {each}" if self.on_gpus else each
        asked = f"{counted(self._nodes, 'node')} (trainer.nnodes) with {each} free (trainer.n_gpus_per_node)"
        if self._replica_count:
            size = f"{counted(self._replica_gpus, 'GPU')} (tensor_model_parallel_size)" if self.on_gpus else "1 CPU"
            asked += f", and besides, {self._replica_count} x {size} for actor_rollout_ref.rollout.replicas"
        return asked


def reserve(config: Config, needs_gpus: bool) -> tuple[Placement, list[Node]]:
    """Wait for room, which an autoscaler sees as demand. If this fails, Ray frees the groups as the driver leaves."""
    trainer, started = config.trainer, time.monotonic()
    placement, has_warned = None, False
    while True:
        nodes = _nodes()
        # Dead nodes count, so that a run which has lost its GPUs waits for others and does not go on with CPUs.
        on_gpus = needs_gpus or (trainer.device == "auto" and any(node.gpus for node in nodes))
        if placement is None or placement.on_gpus != on_gpus:
            if placement is not None:
                placement.release()
            placement = Placement(config, on_gpus)
        if placement.wait(1):
            known = {node.id: node for node in _nodes()}
            return placement, [known[node_id] for node_id in placement.node_ids()]
        waited = time.monotonic() - started
        if trainer.ray_address is None:  # a private cluster is made to measure
            continue
        if waited > trainer.cluster_timeout_s:
            raise _no_room(config, placement)
        if waited > QUIET_WAIT_S and not has_warned:
            log.warning("Waiting up to %g s for %s.", trainer.cluster_timeout_s, placement)
            has_warned = True


def describe(nodes: Sequence[Node], free: dict[str, dict[str, float]]) -> str:
    """A line for each live node, and one for the dead."""

    def line(node: Node) -> str:
        kinds = {"GPU": node.gpus, "CPU": node.cpus}
        left = free.get(node.id, {})
        parts = [
            f"{left.get(kind, 0):g} of {counted(n, kind)} free" if n else f"no {kind}" for kind, n in kinds.items()
        ]
        return ", ".join(parts)

    alive = [node for node in nodes if node.is_alive]
    lines = [f"{node.ip}: {line(node)}" for node in alive]
    if len(alive) > MAX_NODES_SHOWN:
        lines = [f"{counted(n, 'node')}: {text}" for text, n in Counter(map(line, alive)).most_common()]
    if dead := sorted({node.ip for node in nodes} - {node.ip for node in alive}):
        lines.append(f"dead: {', '.join(dead[:MAX_NODES_SHOWN])}{', ...' * (len(dead) > MAX_NODES_SHOWN)}")
    return "".join(f"\n  {text}" for text in lines)


def _no_room(config: Config, placement: Placement) -> ClusterError:
    placement.release()
    time.sleep(1)  # until the nodes have reported what this run held as free
    nodes, trainer = _nodes(), config.trainer
    advice = "Ask for less or add nodes. If nodes are still starting, raise trainer.cluster_timeout_s."
    if placement.on_gpus and not any(node.gpus for node in nodes if node.is_alive):
        advice += " To run on CPUs, set trainer.device=cpu."
    return ClusterError(
        f"This run needs {placement}. After {trainer.cluster_timeout_s:g} s, the Ray cluster has "
        f"{counted(sum(node.is_alive for node in nodes), 'live node')}:"
        f"{describe(nodes, joined_ray.free_resources())}\n{advice}"
    )


def _nodes() -> list[Node]:
    for _ in range(MISSED_POLLS):
        if (nodes := list_nodes()) is not None:
            return nodes
    raise head_is_gone()


def _inside(group: Any, bundle: int) -> dict[str, Any]:
    from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

    return {"scheduling_strategy": PlacementGroupSchedulingStrategy(group, bundle)}
