"""A cluster's nodes as its head knows them, and a watch over those that a run depends on."""

import threading
from collections.abc import Collection
from concurrent.futures import Future
from dataclasses import dataclass

from ragen.errors import ClusterError, RagenError, WorkerDied
from ragen.patches import joined_ray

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
    """Gives `loss` the error for the first death. An actor that was yet to start on a dead node waits for ever."""

    def __init__(self, node_ids: Collection[str], loss: Future[RagenError]) -> None:
        self._ids, self._loss = node_ids, loss
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._patrol, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _patrol(self) -> None:
        missed = 0
        while not self._loss.done() and not self._closed.wait(POLL_S):
            nodes = list_nodes()
            missed = missed + 1 if nodes is None else 0
            if missed == MISSED_POLLS:
                self._loss.set_result(head_is_gone())
            elif dead := [node.ip for node in nodes or () if node.id in self._ids and not node.is_alive]:
                self._loss.set_result(WorkerDied(f"The node {' and '.join(dead)} has died or left the cluster."))
