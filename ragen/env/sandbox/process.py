"""Starts a warden, inside bubblewrap or bare, and talks to it over a socket.

The warden (see `warden/`) is a small process that runs one program and enforces its limits.
"""

import contextlib
import json
import marshal
import os
import platform
import secrets
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any, Literal, cast

import psutil

from ragen.env.sandbox.seccomp import ARCHITECTURES, compile_filter
from ragen.env.sandbox.warden.isolated import NOBODY, SCRATCH
from ragen.subprocesses import ChildProcess

PYTHON = str(Path(getattr(sys, "_base_executable", sys.executable)).resolve())
"""This interpreter, outside any virtual environment."""

Exceeded = Literal["time", "memory", "output"]
Stream = IO[bytes] | int
Streams = tuple[Stream, Stream, Stream]
Launch = Callable[[int, Streams], tuple[ChildProcess, dict[str, Any]]]
"""Starts a warden on a socket's descriptor. Returns it, with the fields to add to its job."""

_HERE = Path(__file__).parent
_WARDEN = [PYTHON, "-S", "-B", "-c", "from warden.main import main; main()"]
# Not all of /usr: images often keep the user's project in /usr/src.
_SYSTEM = ["/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache"]


class SandboxError(RuntimeError):
    """The sandbox failed, or could not start the program. This says nothing about the program."""


def launch_bare(socket_fd: int, streams: Streams) -> tuple[ChildProcess, dict[str, Any]]:
    folder = Path(tempfile.gettempdir(), f"ragen-{secrets.token_hex(8)}")
    place = {"isolated": False, "folder": str(folder), "psutil_path": str(Path(psutil.__file__).parents[1])}
    return _spawn([*_WARDEN, str(socket_fd)], streams, [socket_fd]), place


def launch_isolated(readable: Sequence[Path], socket_fd: int, streams: Streams) -> tuple[ChildProcess, dict[str, Any]]:
    """Without --die-with-parent, which fires when the calling thread ends. The warden watches its socket instead."""
    if (bwrap := shutil.which("bwrap")) is None:
        raise SandboxError("there is no bwrap on the PATH")
    if platform.machine() not in ARCHITECTURES:
        raise SandboxError(f"there is no system-call filter for {platform.machine()}")
    become_nobody = os.getuid() == 0 and any(NOBODY in ids for ids in _own_ids("uid_map"))
    with memory_file(compile_filter(platform.machine())) as rules:
        options = ["--unshare-all", "--unshare-user", "--hostname", "sandbox", "--as-pid-1", "--cap-drop", "ALL"]
        options += ["--seccomp", str(rules.fileno()), *_mounts(readable)]
        spawn = _spawn_as_root if become_nobody else _spawn
        warden = spawn([bwrap, *options, "--", *_WARDEN, str(socket_fd)], streams, [socket_fd, rules.fileno()])
    return warden, {"isolated": True, "become_nobody": become_nobody}


def memory_file(content: bytes = b"") -> IO[bytes]:
    """A file with no name. Unlike a pipe, it never makes a program wait for a busy trainer."""
    file = _empty_file()
    file.write(content)
    file.seek(0)
    return file


def _empty_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("ragen"), "w+b")
    return tempfile.TemporaryFile()


def _mounts(readable: Sequence[Path]) -> list[str]:
    """An empty root, with scratch folders and then, read-only, the system's programs, Python and `readable`."""
    options = ["--proc", "/proc", "--dev", "/dev"]
    for folder in SCRATCH:
        options += ["--tmpfs", folder]
    # Only the libraries of Python's prefix, which may be the home folder itself.
    prefix = Path(sys.base_prefix).resolve()
    libraries = {prefix / "lib", prefix / sys.platlibdir}
    for path in filter(os.path.exists, [*_SYSTEM, *sorted(map(str, libraries)), PYTHON]):
        options += _read_only(path, path)
    packages = Path(sysconfig.get_path("stdlib"), "site-packages").resolve()
    if packages.is_dir():
        options += ["--tmpfs", str(packages), "--remount-ro", str(packages)]
    for given in readable:
        options += _read_only(given, given)
    options += _read_only(_HERE / "warden", "/ragen/warden")
    return [*options, "--chdir", "/ragen", "--remount-ro", "/dev", "--remount-ro", "/"]


def _read_only(source: str | Path, target: str | Path) -> list[str]:
    """Left to itself, bubblewrap makes the folders above `target` for their owner alone."""
    return ["--dir", str(Path(target).parent), "--ro-bind", str(source), str(target)]


def _spawn(command: list[str], streams: Streams, passed: list[int]) -> ChildProcess:
    stdin, stdout, stderr = streams
    return ChildProcess(command, {}, stdin=stdin, stdout=stdout, stderr=stderr, pass_fds=passed, cwd=_HERE)


def _spawn_as_root(command: list[str], streams: Streams, passed: list[int]) -> ChildProcess:
    """The limit on processes does not bind root, so root's programs run as nobody.

    Bubblewrap itself must stay root, to mount what lies in root's home, and it would give the sandbox that one user
    only. So it is made to wait while we give it the others.
    """
    (info, info_in), (gate, gate_in) = os.pipe(), os.pipe()
    with os.fdopen(info, "rb") as facts, os.fdopen(gate_in, "wb"):
        try:
            options = ["--info-fd", str(info_in), "--userns-block-fd", str(gate)]
            options += ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]
            at = command.index("--")
            warden = _spawn([*command[:at], *options, *command[at:]], streams, [*passed, info_in, gate])
        finally:
            os.close(info_in)
            os.close(gate)
        if text := facts.read():  # otherwise bubblewrap has failed, and says why
            for name in ("uid_map", "gid_map"):
                same_ids = "".join(f"{ids.start} {ids.start} {len(ids)}\n" for ids in _own_ids(name))
                Path(f"/proc/{json.loads(text)['child-pid']}/{name}").write_text(same_ids)
    return warden


def _own_ids(name: str) -> list[range]:
    """The users or groups that exist here. A container may have only some."""
    rows = (map(int, line.split()) for line in Path("/proc/self", name).read_text().splitlines())
    return [range(first, first + count) for first, _, count in rows]


PATIENCE = 0.1
"""No wait is longer, because a thread receives `TimedOut` only between system calls."""


class Process:
    """A running program. It ends with `kill()`, with this object, or with this process, whichever goes first."""

    stdin: IO[bytes]
    stdout: IO[bytes]

    def __init__(self, launch: Launch, job: dict[str, Any], streams: Streams | None = None) -> None:
        """Returns once the program has started. With no `streams`, it gets pipes."""
        self._received = b""
        self._warden: ChildProcess | None = None
        self._socket, far_end = socket.socketpair()
        self._errors = memory_file() if streams is None else cast(IO[bytes], streams[2])
        try:
            with far_end:
                self._warden, place = launch(
                    far_end.fileno(), streams or (subprocess.PIPE, subprocess.PIPE, self._errors)
                )
            self.stdin, self.stdout = cast(IO[bytes], self._warden.stdin), cast(IO[bytes], self._warden.stdout)
            with contextlib.suppress(ConnectionError):  # a warden that is gone has left its reason in `_errors`
                self._socket.sendall(marshal.dumps(job | place))
            self._socket.settimeout(PATIENCE)
            self._read_line(lines=1)
        except BaseException:
            self.kill()
            raise
        finally:
            if streams is None:
                self._errors.close()

    @property
    def alive(self) -> bool:
        return self._warden is not None and self._warden.alive

    def wait(self) -> tuple[int, Exceeded | None]:
        """Before `kill()`: the exit code, and any limit exceeded. Raises `SandboxError` if the sandbox failed."""
        _, exit_code, *exceeded = self._read_line(lines=2).split()
        return int(exit_code), cast(Exceeded, exceeded[0]) if exceeded else None

    def kill(self) -> None:
        """End the program and all that it started, and wait until they are gone."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)  # unlike closing, this works though a fork of ours holds a copy
        if self._warden is not None:
            self._warden.reap()  # it exits once it has cleaned up, which killing it would prevent
        self._socket.close()

    def _read_line(self, lines: int) -> str:
        """Wait until the warden has sent this many lines, and return the last."""
        while self._received.count(b"\n") < lines:
            try:
                more = self._socket.recv(4096)
            except TimeoutError:
                continue
            except ConnectionError:
                more = b""
            if not more:
                raise SandboxError(f"The sandbox failed: {self._failure_reason()}")
            self._received += more
        return self._received.decode().splitlines()[lines - 1]

    def _failure_reason(self) -> str:
        self.kill()
        if self._errors.closed:
            return "its warden is gone"
        self._errors.seek(0)
        return self._errors.read().decode(errors="replace").strip()[-500:] or "its warden is gone"
