"""Calls a library in a helper process, where it can hang, print, use signals or eat memory at no cost to the run.

The helper imports and builds an object once. Each call then runs in a fork of the helper, so a call that has to be
killed costs no restart, and none leaves anything behind for the next. Requests and replies are lines of JSON.
"""

import atexit
import contextlib
import functools
import gc
import json
import os
import pkgutil
import selectors
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NoReturn

import psutil

from ragen.errors import ConfigError, describe_fault
from ragen.subprocesses import ChildProcess, take_stream

MEMORY_MB = 1024
"""What a call may allocate."""
PATIENCE_S = 300
"""A helper that is silent for so long is broken. What limits a call is processor time, which load does not change."""
PACKAGE = Path(__file__).parents[1]

# -P keeps the working folder off the path, where a `math` or a `random.py` would hide the real one.
_ARGUMENTS = ["-P", "-c", "from ragen.env.isolated import serve; serve()"]
_ENVIRONMENT = {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class GaveUp(Exception):
    """The call ran out of time or memory because of its arguments. A fault of the helper itself is a `RuntimeError`."""


def _start_python(arguments: Sequence[str], env: Mapping[str, str]) -> ChildProcess:
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(PACKAGE.parent)]))
    env = {**os.environ, **env, "PYTHONPATH": path}
    return ChildProcess([sys.executable, *arguments], env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


class Helper:
    """One process, started by the first call, and shared by threads in turn. It ends when this process does."""

    _process: Any

    def __init__(self, start: Callable[[Sequence[str], Mapping[str, str]], Any] = _start_python) -> None:
        """`start` gets Python's arguments and variables, and returns a `ChildProcess` or a sandbox's `Process`."""
        self._start = start
        self._forget()
        os.register_at_fork(after_in_child=self._forget)
        atexit.register(self.close)

    def call(self, target: Sequence[Any], method: str, arguments: Sequence[Any], cpu_seconds: float) -> Any:
        """The result of a method of `target`, which is "module:Class" followed by the constructor's arguments."""
        request = json.dumps([json.dumps(target), method, arguments, cpu_seconds]).encode() + b"\n"
        with self._lock:
            try:
                kind, value = json.loads(self._exchange(request))
            except BaseException:  # also a time-out of the caller's: the next call must not get this one's reply
                self.close()
                raise
        if kind == "value":
            return value
        raise {"gave_up": GaveUp, "config": ConfigError}.get(kind, RuntimeError)(value)

    def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.kill()

    def _forget(self) -> None:
        self._process = None
        self._lock = threading.Lock()

    def _exchange(self, request: bytes) -> bytes:
        if self._process is None or not self._process.alive:
            self.close()
            self._process = self._start(_ARGUMENTS, _ENVIRONMENT)
        process, reply, deadline = self._process, b"", time.monotonic() + PATIENCE_S
        process.stdin.write(request)
        process.stdin.flush()
        while not reply.endswith(b"\n"):
            if time.monotonic() > deadline:
                raise RuntimeError(f"the helper process gave no reply in {PATIENCE_S} s")
            if _ready([process.stdout], 0.1):  # a thread can be interrupted only between system calls
                if not (more := os.read(process.stdout.fileno(), 2**16)):
                    raise RuntimeError("the helper process has died")
                reply += more
        return reply


def serve() -> None:
    """The helper process's main loop. It returns when its input closes, which happens however the caller ends."""
    requests, replies = os.fdopen(take_stream(0), "rb"), os.fdopen(take_stream(1), "wb")
    os.close(take_stream(2))
    for line in requests:
        target, method, arguments, cpu_seconds = json.loads(line)
        signal.alarm(PATIENCE_S)  # nothing else ends a constructor that hangs after the caller is gone
        try:
            function = functools.partial(getattr(_build(target), method), *arguments)
            reply = _in_fork(function, cpu_seconds, requests)
        except Exception as error:
            reply = _failure(error)
        signal.alarm(0)
        replies.write(reply + b"\n")
        replies.flush()


@functools.cache
def _build(target: str) -> object:
    name, *arguments = json.loads(target)
    built = pkgutil.resolve_name(name)(*arguments)
    gc.freeze()  # or a collection in a fork would touch, and so copy, every page
    return built


def _in_fork(function: Callable[[], object], cpu_seconds: float, requests: IO[bytes]) -> bytes:
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        _run_limited(function, cpu_seconds, writing)
    os.close(writing)
    with os.fdopen(reading, "rb") as result:
        if requests in _ready([requests, result], None):  # nothing comes during a call but the end of the input
            os.kill(child, signal.SIGKILL)
            sys.exit()
        reply = result.read()
    exit_code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if exit_code in (-signal.SIGKILL, -signal.SIGTERM):
        raise RuntimeError("the call was killed from outside")
    return reply if exit_code == 0 else _reply("gave_up", f"it needs more than {cpu_seconds:g} s or {MEMORY_MB} MB")


def _run_limited(function: Callable[[], object], cpu_seconds: float, pipe: int) -> NoReturn:
    import resource  # only the helper needs a Unix

    try:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(ValueError, OSError):  # macOS has no such limit
            resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + MEMORY_MB * 2**20,) * 2)
        # With no handler, the signal ends the process even in the middle of C code.
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        try:
            reply = _reply("value", function())
        except (MemoryError, RecursionError):
            raise
        except Exception as error:
            reply = _failure(error)
        with os.fdopen(pipe, "wb") as result:
            result.write(reply)
        os._exit(0)
    finally:
        os._exit(1)


def _ready(files: list[IO[bytes]], seconds: float | None) -> list[object]:
    with selectors.DefaultSelector() as selector:
        for file in files:
            selector.register(file, selectors.EVENT_READ)
        return [key.fileobj for key, _ in selector.select(seconds)]


def _failure(error: Exception) -> bytes:
    return _reply("config", str(error)) if isinstance(error, ConfigError) else _reply("fault", describe_fault(error))


def _reply(kind: str, value: object) -> bytes:
    return json.dumps([kind, value]).encode()
