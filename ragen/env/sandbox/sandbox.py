"""The sandbox's public interface: `Sandbox`, the `Limits` on a program, and its `Result`."""

import contextlib
import functools
import logging
import math
import os
import shlex
import shutil
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from types import MappingProxyType
from typing import IO, Any, Literal, get_args

from ragen.env.data.dataset import once_per_process
from ragen.env.sandbox.process import (
    PATIENCE,
    PYTHON,
    Exceeded,
    Launch,
    Process,
    SandboxError,
    launch_bare,
    launch_isolated,
    memory_file,
)
from ragen.errors import ConfigError, suggest


@dataclass(frozen=True)
class Limits:
    """Each limit is on a program and all its descendants together."""

    seconds: float = 5.0
    """Processor time plus time asleep. Waiting for a free core is not charged."""
    memory_mb: int = 256
    """Memory that was written to, plus scratch files. Mapped files and reserved addresses are free."""
    processes: int = 32
    """Threads count too. Past the limit, starting another fails."""
    output_kb: int = 1024
    """Standard output plus standard error."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 < value < math.inf:
                raise ConfigError(f"The sandbox's limit on {name} is {value!r}, but it must be finite and above 0.")


@dataclass(frozen=True)
class Result:
    stdout: str
    stderr: str
    exit_code: int
    """Negative where a signal ended the program, and never 0 where it exceeded a limit."""
    exceeded: Exceeded | None = None


log = logging.getLogger(__name__)

SandboxKind = Literal["bubblewrap", "unsafe_none"]

_NOTHING: Mapping[str, str] = MappingProxyType({})
_DEFAULT_LIMITS = Limits()
_ENVIRONMENT = {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8", "PYTHONHASHSEED": "0"}
_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_APPARMOR_FILE = "/etc/apparmor.d/bwrap"
_CORES = threading.Semaphore(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)

# -S hides installed packages, but also `exit` and `quit`, which programs use.
_RUN_MAIN = (
    "__import__('site').setquit(); __file__ = 'main.py'; exec(compile(open(__file__, 'rb').read(), __file__, 'exec'))"
)
_COUNT_PROCESSES = """
import os, time
for count in range(1, 8):
    try:
        os.fork() or (time.sleep(60), os._exit(0))
    except OSError:
        break
print(count)
"""


class Sandbox:
    """Runs each program in a fresh, empty place. `readable` folders appear there read-only, at their own paths."""

    def __init__(
        self, kind: SandboxKind = "bubblewrap", limits: Limits = _DEFAULT_LIMITS, readable: Sequence[Path] = ()
    ) -> None:
        if kind not in get_args(SandboxKind):
            raise ConfigError(f"There is no sandbox {kind!r}. {suggest(str(kind), get_args(SandboxKind))}")
        self.kind, self.limits = kind, limits
        self._launch: Launch = launch_bare
        if kind == "bubblewrap":
            _check_bubblewrap()
            self._launch = functools.partial(launch_isolated, [Path(path).absolute() for path in readable])
        else:
            _warn_unsafe()

    def run(
        self,
        argv: Sequence[str | Path],
        stdin: str = "",
        files: Mapping[str, str] = _NOTHING,
        env: Mapping[str, str] = _NOTHING,
    ) -> Result:
        """Run a program to its end, with `files` in its working folder. At most one runs for each core."""
        return _run(self._launch, _job(argv, self.limits, files, env), stdin)

    def start(self, argv: Sequence[str | Path], env: Mapping[str, str] = _NOTHING) -> Process:
        """Start a long-lived program, whose standard error is dropped. Time and output are the caller's to limit."""
        return Process(self._launch, _job(argv, self.limits, _NOTHING, env, long_lived=True))


def run_python(
    code: str, stdin: str = "", kind: SandboxKind = "bubblewrap", limits: Limits = _DEFAULT_LIMITS
) -> Result:
    """Run `code` as a script, with this interpreter and its standard library only.

    The result has its `stdout`, `stderr` and `exit_code`, and in `exceeded` the limit that ended it, if one did.
    """
    argv = [PYTHON, "-S", "-B", "-X", "utf8", "-X", "int_max_str_digits=0", "-c", _RUN_MAIN]
    return Sandbox(kind, limits).run(argv, stdin, {"main.py": code})


def _job(
    argv: Sequence[str | Path],
    limits: Limits,
    files: Mapping[str, str],
    env: Mapping[str, str],
    long_lived: bool = False,
) -> dict[str, Any]:
    for name in map(PurePosixPath, files):
        if name.is_absolute() or ".." in name.parts:
            raise ValueError(f"The file {name} would lie outside the working folder.")
    return {
        "argv": list(map(str, argv)),
        "files": {name: text.encode(errors="replace") for name, text in files.items()},
        "env": {**_ENVIRONMENT, **env},
        "long_lived": long_lived,
        "seconds": float(limits.seconds),
        "memory": int(limits.memory_mb * 2**20),
        "processes": int(limits.processes),
        "output": int(limits.output_kb * 2**10),
    }


def _run(launch: Launch, job: dict[str, Any], stdin: str) -> Result:
    with _core(), memory_file(stdin.encode(errors="replace")) as given, memory_file() as out, memory_file() as errors:
        process = Process(launch, job, (given, out, errors))
        try:
            exit_code, exceeded = process.wait()
        finally:
            process.kill()
        return Result(_text(out, job["output"]), _text(errors, job["output"]), exit_code, exceeded)


@contextlib.contextmanager
def _core() -> Iterator[None]:
    while not _CORES.acquire(timeout=PATIENCE):
        continue
    try:
        yield
    finally:
        _CORES.release()


def _text(file: IO[bytes], most: int) -> str:
    file.seek(0)
    return file.read(most).decode(errors="replace")


@once_per_process
def _check_bubblewrap() -> None:
    """Runs a program, and sees that it gets as many processes as it is allowed: no more, and no fewer."""
    job = _job([PYTHON, "-S", "-c", _COUNT_PROCESSES], Limits(seconds=30, processes=4), _NOTHING, _NOTHING)
    try:
        result = _run(functools.partial(launch_isolated, ()), job, "")
        if result.stdout.strip() != "4":
            raise SandboxError(result.stderr.strip() or "the limit on processes does not hold")
    except (SandboxError, OSError) as error:
        raise ConfigError(
            f"Code that a model writes runs in bubblewrap, which does not work here ({error}). {_remedy()} "
            "It needs Linux 5.14 or later, with user namespaces allowed: see docs/sandbox.md. To run such code with "
            "no isolation, set `sandbox: unsafe_none`."
        ) from None


def _remedy() -> str:
    bwrap = shutil.which("bwrap")
    if bwrap and _APPARMOR_SWITCH.exists() and _APPARMOR_SWITCH.read_text().strip() == "1":
        profile = f"abi <abi/4.0>, profile bwrap {Path(bwrap).resolve()} flags=(unconfined) {{ userns, }}"
        command = f"echo {shlex.quote(profile)} | sudo tee {_APPARMOR_FILE} && sudo apparmor_parser -r {_APPARMOR_FILE}"
        return (
            "AppArmor restricts user namespaces here, as it does from Ubuntu 24.04. Allow them for bubblewrap with "
            f"`{command}`."
        )
    return "Install it with `sudo apt install bubblewrap` or `sudo dnf install bubblewrap`."


@once_per_process
def _warn_unsafe() -> None:
    log.warning("The sandbox is unsafe_none: code that a model writes can read and change your files, and go online.")
