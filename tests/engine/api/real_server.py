"""Real OpenAI-compatible servers on loopback: processes of `transformers serve`."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from typing import NamedTuple

import httpx2
import pytest

CONTEXT = 600


class Served(NamedTuple):
    url: str
    process: subprocess.Popen


@contextlib.contextmanager
def real_servers(model, folder, count=1):
    """They start side by side, and write their logs to `folder`."""
    logs = [folder / f"server-{number}.log" for number in range(count)]
    started = [_start(model, log) for log in logs]
    try:
        for server, log in zip(started, logs, strict=True):
            _wait_until_up(server, log)
        yield started
    finally:
        for server in started:
            server.process.kill()
            server.process.wait()


def _start(model, log):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --device cpu --dtype float32 --max-model-len {CONTEXT}".split()
    quiet = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", model, *options]
    with log.open("w") as output:
        process = subprocess.Popen(command, env=os.environ | quiet, stdout=output, stderr=subprocess.STDOUT)
    return Served(f"http://127.0.0.1:{port}/v1", process)


def _wait_until_up(server, log):
    deadline = time.monotonic() + 600
    while server.process.poll() is None and time.monotonic() < deadline:
        try:
            return httpx2.get(server.url.replace("/v1", "/health"), trust_env=False).raise_for_status()
        except httpx2.HTTPError:
            time.sleep(0.3)
    return pytest.fail(f"transformers serve did not start:\n{log.read_text()[-2000:]}")
