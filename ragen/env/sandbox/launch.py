"""The two ways to start a warden: inside bubblewrap, or bare."""

import json
import os
import platform
import secrets
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any

import psutil

from ragen.env.sandbox.limits import SandboxError
from ragen.env.sandbox.seccomp import ARCHITECTURES, compile_filter
from ragen.env.sandbox.warden.isolated import NOBODY, SCRATCH

PYTHON = str(Path(getattr(sys, "_base_executable", sys.executable)).resolve())
"""This interpreter, outside any virtual environment."""

Stream = IO[bytes] | int
Streams = tuple[Stream, Stream, Stream]
Launch = Callable[[int, Streams], tuple[subprocess.Popen[bytes], dict[str, Any]]]
"""Starts a warden on the given line. Returns it, with what it must be told about its place."""

_HERE = Path(__file__).parent
_WARDEN = [PYTHON, "-S", "-B", "-c", "from warden.main import main; main()"]
# Not all of /usr: images often keep the user's project in /usr/src.
_SYSTEM = ["/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache"]


def launch_bare(line: int, streams: Streams) -> tuple[subprocess.Popen[bytes], dict[str, Any]]:
    folder = Path(tempfile.gettempdir(), f"ragen-{secrets.token_hex(8)}")
    place = {"isolated": False, "folder": str(folder), "psutil_path": str(Path(psutil.__file__).parents[1])}
    return _spawn([*_WARDEN, str(line)], streams, [line]), place


def launch_isolated(
    readable: Sequence[Path], line: int, streams: Streams
) -> tuple[subprocess.Popen[bytes], dict[str, Any]]:
    """There is no --die-with-parent, which fires when the calling thread ends. The warden watches its line instead."""
    if (bwrap := shutil.which("bwrap")) is None:
        raise SandboxError("there is no bwrap on the PATH")
    if platform.machine() not in ARCHITECTURES:
        raise SandboxError(f"there is no system-call filter for {platform.machine()}")
    become_nobody = os.getuid() == 0 and any(NOBODY in ids for ids in _own_ids("uid_map"))
    with memory_file(compile_filter(platform.machine())) as rules:
        options = ["--unshare-all", "--unshare-user", "--hostname", "sandbox", "--as-pid-1", "--cap-drop", "ALL"]
        options += ["--seccomp", str(rules.fileno()), *_mounts(readable)]
        spawn = _spawn_as_root if become_nobody else _spawn
        warden = spawn([bwrap, *options, "--", *_WARDEN, str(line)], streams, [line, rules.fileno()])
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


def _spawn(command: list[str], streams: Streams, passed: list[int]) -> subprocess.Popen[bytes]:
    stdin, stdout, stderr = streams
    return subprocess.Popen(
        command, stdin=stdin, stdout=stdout, stderr=stderr, pass_fds=passed, cwd=_HERE, env={}, start_new_session=True
    )


def _spawn_as_root(command: list[str], streams: Streams, passed: list[int]) -> subprocess.Popen[bytes]:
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
