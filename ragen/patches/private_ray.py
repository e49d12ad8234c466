"""Makes a private Ray cluster that contacts nothing but loopback.

Left alone, `ray.init()` asks a public DNS server's address for the route that reveals its own, and its dashboard
process queries cloud metadata addresses even when the dashboard and usage statistics are off.
"""

import contextlib
import functools
import os
import secrets
import sys
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this binds Ray to loopback on any system
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would copy the working folder and build a new venv
}


@contextlib.contextmanager
def loopback_only() -> Iterator[None]:
    """Import Ray and call `ray.init` inside this."""
    os.environ.update(_ENVIRONMENT)  # for the processes that Ray starts
    if "RAY_AUTH_TOKEN_PATH" not in os.environ and not (Path.home() / ".ray" / "auth_token").exists():
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))  # or Ray would write one to that file
    from ray._private import node, ray_constants, services

    ray_constants.ENABLE_RAY_CLUSTER = False  # for this one, in case it had imported Ray already
    with (
        mock.patch.object(node.Node, "start_api_server"),
        mock.patch.object(node.Node, "start_monitor"),  # the autoscaler, which one machine has no use for
        mock.patch.object(node.Node, "start_log_monitor"),  # it forwards workers' output, which the driver never shows
        mock.patch.object(services, "ConsolePopen", functools.partial(services.ConsolePopen, **_own_group())),
    ):
        yield


def _own_group() -> dict[str, int]:
    """Keeps a SIGTERM to the run's process group from reaching the cluster before the run has saved.

    Only on Linux, where the kernel ends Ray's processes with their parent. Elsewhere Ray needs the group for that.
    """
    return {"process_group": 0} if sys.platform == "linux" else {}
