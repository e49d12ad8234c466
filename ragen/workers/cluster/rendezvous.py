"""Where ranks first find each other: a file on one machine, or on a cluster, a store that the driver serves."""

import contextlib
import getpass
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_TCP = "tcp://"


@contextlib.contextmanager
def file_rendezvous() -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="ragen-") as folder:
        yield str(Path(folder) / "ranks")


@contextlib.contextmanager
def tcp_rendezvous(ip: str) -> Iterator[str]:
    """The port is held before any rank hears of it, so runs that share a node never collide."""
    from torch.distributed import TCPStore

    listener = socket.create_server((ip, 0), family=socket.AF_INET6 if ":" in ip else socket.AF_INET)
    port = listener.getsockname()[1]
    store = TCPStore(ip, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach())
    yield f"{_TCP}{ip}:{port}"
    del store


def is_on_network(rendezvous: str) -> bool:
    return rendezvous.startswith(_TCP)


def node_lock(rendezvous: str) -> contextlib.AbstractContextManager[object]:
    """A lock that the ranks on one node share."""
    from filelock import FileLock

    on_any_node = Path(tempfile.gettempdir(), f"ragen-{getpass.getuser()}-loading")
    return FileLock(f"{on_any_node if is_on_network(rendezvous) else rendezvous}.lock")


def open_store(rendezvous: str, ranks: int) -> Any:
    from torch.distributed import FileStore, TCPStore

    if not is_on_network(rendezvous):
        return FileStore(rendezvous, ranks)
    ip, _, port = rendezvous.removeprefix(_TCP).rpartition(":")
    return TCPStore(ip, int(port))
