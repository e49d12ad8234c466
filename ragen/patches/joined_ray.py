"""Calls on a running Ray cluster that give up soon. With no head to answer, Ray's own wait a minute or more."""

import atexit
import contextlib
import functools
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any

PATIENCE_S = 5
_abandoned = threading.Event()


def find_address() -> str | None:
    """What `auto` means to Ray: RAY_ADDRESS, or else the cluster that this machine is a node of."""
    from ray._private import services

    try:
        return services.get_ray_address_from_environment("auto", None)
    except ConnectionError:
        return None


def connect(address: str, **options: Any) -> None:
    from unittest import mock  # slow to import, and every command imports this module

    import ray
    from ray._private import ray_constants, services

    find_own_node = functools.partial(services.get_node_to_connect_for_driver, timeout_seconds=3 * PATIENCE_S)
    with (
        mock.patch.object(services, "get_node_to_connect_for_driver", find_own_node),
        mock.patch.object(ray_constants, "NUM_REDIS_GET_RETRIES", 2),
        # Ray would swap `localhost` for the address from which it can reach a public DNS server.
        mock.patch.object(services, "resolve_ip_for_localhost", lambda host: host),
    ):
        ray.init(address=address, **options)


def node_records() -> Iterable[Any] | None:
    """The head's record of each node, or None if it does not answer. Unlike `ray.nodes()`, a dead one's is whole."""
    from ray._private.worker import global_worker
    from ray.exceptions import GetTimeoutError, RpcError

    try:
        return global_worker.gcs_client.get_all_node_info(timeout=PATIENCE_S).values()
    except (RpcError, GetTimeoutError):
        return None


def free_resources() -> dict[str, dict[str, float]]:
    from ray._private import state

    return state.available_resources_per_node()


def abandon() -> None:
    """Leave a cluster whose head is gone, without waiting a minute for it to acknowledge that."""
    import ray

    atexit.unregister(ray.shutdown)
    _abandoned.set()
    leaving = threading.Thread(target=ray.shutdown, daemon=True)
    leaving.start()
    leaving.join(1)


@contextlib.contextmanager
def exiting_safely() -> Iterator[None]:
    """After `abandon`, a normal exit would free what Ray's threads still use, and could end in a segmentation fault."""
    try:
        yield
    except SystemExit as leaving:
        if _abandoned.is_set():
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(leaving.code if isinstance(leaving.code, int) else 1)
        raise
