"""Joins a running Ray cluster, and prepares each process that the run starts on its nodes."""

import contextlib
import json
import logging
import os
import socket
from pathlib import Path
from typing import Any

import psutil

from ragen.errors import ClusterError
from ragen.model.source import quiet_libraries
from ragen.patches import joined_ray
from ragen.settings.checks import JOB_VARIABLE, split_address
from ragen.workers.hardware import ALL_GPUS_VISIBLE, count_cores

_FOLDER_VARIABLE = "RAGEN_DRIVER_FOLDER"
_THREADS_VARIABLE = "RAGEN_NODE_THREADS"
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_HTTP2_SETTINGS = b"\x04"


def find_head(address: str) -> str:
    """`trainer.ray_address` as the HOST:PORT of a head that answers."""
    found = joined_ray.find_address() if address == "auto" else address
    if found is None:
        raise ClusterError(
            "trainer.ray_address is auto, but no Ray node runs on this machine. Run this on one of the cluster's "
            "nodes, or set trainer.ray_address=null for a private cluster."
        )
    advice = "trainer.ray_address should be what `ray start --head` printed, usually with the port 6379."
    try:
        with socket.create_connection(split_address(found, "RAY_ADDRESS"), joined_ray.PATIENCE_S) as connection:
            connection.sendall(_HTTP2_GREETING)
            speaks_grpc = connection.recv(9)[3:4] == _HTTP2_SETTINGS
    except OSError as error:
        raise ClusterError(f"No Ray head answers at {found} ({error}). If it is running, {advice}") from None
    if not speaks_grpc and os.environ.get("RAY_USE_TLS", "0").lower() not in ("1", "true"):
        raise ClusterError(f"What answers at {found} is not a Ray head; it may be the dashboard. {advice}")
    return found


def join(head: str) -> None:
    from ray.exceptions import AuthenticationError

    try:
        joined_ray.connect(head, runtime_env=_runtime_env(), logging_level=logging.ERROR, log_to_driver=False)
    except AuthenticationError:
        raise ClusterError(
            f"The Ray cluster at {head} did not let this process in. Set RAY_AUTH_TOKEN to what `ray get-auth-token` "
            "prints on its head, or RAY_AUTH_MODE=disabled if it was started so."
        ) from None
    except (ConnectionError, RuntimeError, ValueError) as error:
        cause = str(error.__cause__ or error).strip()
        if "No node info found" in cause:
            cause = f"this machine is not one of its nodes. Run `ray start --address={head} --num-cpus=0` here first."
        raise ClusterError(f"Cannot join the Ray cluster at {head}: {cause}") from None


def prepare_process() -> None:
    """Ray calls this in each of the run's processes, before it runs a task or an actor there."""
    import ray

    quiet_libraries()
    os.environ[_THREADS_VARIABLE] = os.environ.get("OMP_NUM_THREADS", "")  # the node's own, before Ray sets one
    with contextlib.suppress(OSError):  # a node needs the folder only if a relative path is used there
        os.chdir(os.environ.get(_FOLDER_VARIABLE, "."))
    # Left alone, gloo listens on whatever the host's name resolves to, which is often loopback.
    if card := _interface_with(ray.util.get_node_ip_address()):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", card)
        os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={card}")


def threads_here(ranks: int, cpus: int) -> int:
    """The threads for each of a node's `ranks`, where Ray may use `cpus` of its CPUs."""
    asked = os.environ[_THREADS_VARIABLE]
    return int(asked) if asked.isdigit() else min(count_cores(), cpus) // ranks


def _runtime_env() -> dict[str, Any]:
    """It holds none of the driver's own variables: Ray shows them in its dashboard and logs, and some are keys."""
    of_job = json.loads(os.environ.get(JOB_VARIABLE, "{}")).get("runtime_env", {})
    variables = {ALL_GPUS_VISIBLE: "1"}
    if "working_dir" not in of_job:  # or else Ray unpacks that on each node, and works in it
        variables[_FOLDER_VARIABLE] = str(Path.cwd())
    return {
        "env_vars": {name: value for name, value in variables.items() if name not in of_job.get("env_vars", {})},
        "worker_process_setup_hook": f"{__name__}.{prepare_process.__name__}",
    }


def _interface_with(ip: str) -> str | None:
    cards = psutil.net_if_addrs().items()
    return next((card for card, addresses in cards if any(ip == entry.address for entry in addresses)), None)
