"""The Ray cluster of a run: starting a private one or joining the user's, and where on it each actor goes."""

import contextlib
import json
import logging
import os
import signal
import socket
import sys
import warnings
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import psutil

from ragen.errors import ClusterError, RagenError
from ragen.exit_handling import stop_signals_to
from ragen.model.source import quiet_libraries
from ragen.patches import joined_ray
from ragen.patches.allocator import cpu_worker_variables
from ragen.patches.private_ray import loopback_only
from ragen.settings.checks import JOB_VARIABLE, split_address
from ragen.settings.schema import Config
from ragen.workers.cluster.node_checks import check_nodes, on_each
from ragen.workers.cluster.placement import Node, NodeMonitor, Placement, list_nodes, reserve
from ragen.workers.cluster.rendezvous import file_rendezvous, tcp_rendezvous
from ragen.workers.hardware import (
    ALL_GPUS_VISIBLE,
    Hardware,
    count_cores,
    gpus_needed,
    hardware_of,
    jobs_at_once,
    own_replicas,
)

log = logging.getLogger(__name__)

OBJECT_STORE_BYTES = 2 * 10**9


class Cluster:
    """A private cluster, or the user's. The methods that name a kind of actor give the Ray options that place it."""

    _placement: Placement

    def __init__(self, config: Config, hardware: Hardware) -> None:
        self.hardware = hardware
        """As found on the cluster."""
        self.loss: Future[RagenError] = Future()
        """Done, with the error to raise, once the head or a node that this run uses has died."""
        self._config = config
        self._is_private = config.trainer.ray_address is None
        self._nodes: list[Node] = []
        self._held = contextlib.ExitStack()
        try:
            if self._is_private:
                self._start()
            else:
                self._join()
        except BaseException:
            self.close()
            raise

    def worker(self, rank: int) -> dict[str, Any]:
        options = {"num_cpus": 1, "num_gpus": int(self._placement.on_gpus), **self._placement.beside_worker(rank)}
        if not (self._is_private or self._placement.on_gpus):  # a private cluster's processes inherit these
            options["runtime_env"] = {"env_vars": cpu_worker_variables()}
        return options

    def beside_worker(self, rank: int) -> dict[str, Any]:
        """On that worker's node, holding no resources: it shares the worker's GPU."""
        return {"num_cpus": 0, **self._placement.beside_worker(rank)}

    def replica(self, number: int) -> dict[str, Any]:
        """One of `rollout.replicas`, with `tensor_model_parallel_size` GPUs of its own on one node."""
        gpus = self._placement.on_gpus * self._config.actor_rollout_ref.rollout.tensor_model_parallel_size
        return {"num_cpus": 0, "num_gpus": gpus, **self._placement.with_replica(number)}

    def prepare_ranks(self, config: Config, training: bool) -> str:
        """Check that the nodes can load what `config` names, and return where the ranks are to meet."""
        import ray

        if self._is_private:
            return self._held.enter_context(file_rendezvous())
        check_nodes(config, training, self._placement.on_gpus, self._nodes, self.loss)
        return self._held.enter_context(tcp_rendezvous(ray.util.get_node_ip_address()))

    def close(self) -> None:
        """Stop a private cluster. Leave the user's running, with nothing of this run on it."""
        self._held.close()

    def _start(self) -> None:
        _refuse_second_ray()
        os.environ.setdefault(ALL_GPUS_VISIBLE, "1")
        ranks, on_gpus = self.hardware.ranks, self.hardware.device == "cuda"
        if not on_gpus:
            os.environ.update(cpu_worker_variables())
        replicas = own_replicas(self._config, on_gpus)
        others = set(psutil.Process().children())
        roots: set[psutil.Process] = set()
        self._held.callback(_stop, roots)
        with _signals_held(), loopback_only(), warnings.catch_warnings(action="ignore"):
            import ray

            try:
                ray.init(
                    address="local",
                    num_cpus=max(1, ranks + replicas * (not on_gpus)),  # Ray starts an idle process for each
                    num_gpus=on_gpus * gpus_needed(self._config),
                    object_store_memory=min(OBJECT_STORE_BYTES, psutil.virtual_memory().available // 10),
                    include_dashboard=False,
                    logging_level=logging.ERROR,
                    log_to_driver=False,
                )
            except Exception as error:  # Ray has no narrower type for a start that fails
                raise RagenError(
                    f"Ray did not start: {str(error).rstrip('.')}. On a busy machine it can take too long, so try "
                    "again. A run with one worker needs no Ray if you set trainer.launcher=inline."
                ) from error
            finally:
                roots |= set(psutil.Process().children()) - others
        if ranks:
            self._placement, self._nodes = reserve(self._config, on_gpus)

    def _join(self) -> None:
        os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")  # or `uv run` would build a venv on each node
        trainer = self._config.trainer
        head = find_head(str(trainer.ray_address))
        _refuse_second_ray()
        self._held.callback(self._leave)
        with _signals_held(), warnings.catch_warnings(action="ignore"):
            join(head)
        if self.hardware.ranks:
            self._placement, self._nodes = reserve(self._config, self.hardware.device == "cuda")
        self._held.callback(NodeMonitor({node.id for node in self._nodes}, self.loss).close)
        if workers := self._nodes[: trainer.nnodes]:
            cpus = min(node.cpus for node in workers)
            # As many of a sweep's other jobs as fit may be on the same node.
            room = max(node.gpus if self._placement.on_gpus else node.cpus for node in workers)
            ranks = trainer.n_gpus_per_node * min(jobs_at_once(), room // trainer.n_gpus_per_node)
            threads = min(on_each(workers, self.loss, threads_here, ranks, cpus))
            self.hardware = hardware_of(self._config, self._placement.on_gpus, threads)
            log.info("Reserved %s, on %s.", self.hardware, ", ".join(node.ip for node in workers))

    def _leave(self) -> None:
        """The head removes the actors and placement groups of a driver that has left, or has been killed."""
        import ray

        if ray.is_initialized() and list_nodes() is None:
            joined_ray.abandon()
        else:
            ray.shutdown()


def _refuse_second_ray() -> None:
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        raise RagenError(
            "Ray is already running in this process. Call ray.shutdown(), or use trainer.launcher=inline. "
            "To use a running cluster, give trainer.ray_address, and RAGEN joins it."
        )


def _stop(roots: set[psutil.Process]) -> None:
    """Stop a private cluster, and wait until each of its processes has gone."""
    import ray

    processes = list(roots)
    for root in roots:
        with contextlib.suppress(psutil.NoSuchProcess):
            processes += root.children(recursive=True)
    try:
        ray.shutdown()
    finally:
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(processes, timeout=2)


@contextlib.contextmanager
def _signals_held() -> Iterator[None]:
    """Deliver SIGINT and SIGTERM after the block, to the handlers from before it.

    A starting Ray can swallow an interrupt, and replaces the SIGTERM handler with one that skips our clean-up.
    """
    held: list[int] = []
    with stop_signals_to(lambda received, _: held.append(received)):
        yield
    if held:
        signal.raise_signal(held[0])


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
