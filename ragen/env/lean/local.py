"""Checks proofs on this machine: finds Lean and its libraries, and keeps a pool of warm Lean processes.

Each process is in a sandbox, which ends when this process does.
"""

import os
import selectors
import shutil
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from ragen.env.lean.protocol import CHECKER_SOURCE, EXHAUSTED, LeanOutage, LeanVerdict, ProofRequest, control, decode
from ragen.env.sandbox import Limits, Process, Sandbox, SandboxKind
from ragen.env.sandbox.process import PATIENCE
from ragen.errors import ConfigError

_TOOLCHAIN_SECONDS = 600
"""Seconds. On its first call, elan downloads the toolchain."""


@dataclass(frozen=True)
class Toolchain:
    prefix: Path
    libraries: tuple[Path, ...]

    def has(self, module: str) -> bool:
        return any((folder / f"{module.replace('.', '/')}.olean").exists() for folder in self.libraries)


def find_toolchain(lean_path: Path | None, project: Path | None) -> Toolchain:
    if project is not None and not any(project.glob("lakefile.*")):
        raise ConfigError(f"env_config.lean_project is {project}, which has no lakefile. Give a Lake project's folder.")
    # The program may be one of elan's shims, which would not work in the sandbox. It knows the real one.
    prefix = Path(_output_of([_find_lean(lean_path), "--print-prefix"], project)).resolve()
    libraries = [prefix / "lib" / "lean"]
    if project is not None:
        search_path = _output_of([prefix / "bin" / "lake", "env", "printenv", "LEAN_PATH"], project)
        libraries += [(project / folder).resolve() for folder in search_path.split(os.pathsep)]
    return Toolchain(prefix, tuple(filter(Path.is_dir, dict.fromkeys(libraries))))


def _find_lean(lean_path: Path | None) -> str:
    for candidate in [f"{sys.prefix}/lean/bin/lean", "lean"] if lean_path is None else [str(lean_path)]:
        if found := shutil.which(candidate):
            return found
    cause = "Lean 4 is not installed." if lean_path is None else f"env_config.lean_path, {lean_path}, is no program."
    raise ConfigError(
        f"{cause} In RAGEN's folder, run: bash scripts/setup_ragen.sh lean  (or set env_config.lean_path to a `lean`)"
    )


def _output_of(command: list[str | Path], folder: Path | None) -> str:
    try:
        done = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, timeout=_TOOLCHAIN_SECONDS, check=True
        )
    except (OSError, subprocess.SubprocessError) as error:
        said = str(getattr(error, "stderr", None) or error).strip()[-500:]
        raise ConfigError(
            f"`{' '.join(map(str, command))}` failed: {said}. Check env_config.lean_path and lean_project."
        ) from None
    return done.stdout.strip()


START_SECONDS = 300
MAX_ANSWER_BYTES = 2**16


@dataclass(frozen=True)
class LocalSettings:
    lean_path: Path | None
    lean_project: Path | None
    sandbox: SandboxKind
    processes: int
    memory_mb: int
    request_timeout: float


class LocalLean:
    """A pool of Lean processes. It starts one only when all that have the right imports are busy."""

    def __init__(self, settings: LocalSettings) -> None:
        self._settings = settings
        self._toolchain = find_toolchain(settings.lean_path, settings.lean_project)
        readable = [self._toolchain.prefix, *self._toolchain.libraries, CHECKER_SOURCE]
        self._sandbox = Sandbox(settings.sandbox, Limits(memory_mb=settings.memory_mb, processes=64), readable)
        self._idle: list[tuple[tuple[str, ...], Process]] = []
        self._busy = 0
        self._changed = threading.Condition()

    def has(self, module: str) -> bool:
        return self._toolchain.has(module)

    def judge(self, request: ProofRequest) -> LeanVerdict:
        """Ask a warm process, and if that dies, a fresh one.

        A warm process may die of the memory that earlier checks left it with, or be killed from outside. So the tactic
        is blamed only if a fresh process dies of it too.
        """
        imports = request.theorem.imports
        process = self._take(imports)
        try:
            verdict = None if process is None else _ask(process, request, self._settings.request_timeout)
            if verdict is None:
                if process is not None:
                    process.kill()
                process = self._start(imports)
                verdict = _ask(process, request, self._settings.request_timeout) or _cause_of_death(process)
            return verdict
        except BaseException:
            if process is not None:
                process.kill()
            raise
        finally:
            self._give_back(imports, process)

    def _take(self, imports: tuple[str, ...]) -> Process | None:
        """Wait until the pool has room. Returns an idle process with these imports, or None if one must be started."""
        with self._changed:
            while self._busy == self._settings.processes:
                self._changed.wait(PATIENCE)
            self._busy += 1
            for place, (its_imports, _) in reversed(list(enumerate(self._idle))):  # the last used is likeliest alive
                if its_imports == imports:
                    return self._idle.pop(place)[1]
            if self._busy + len(self._idle) > self._settings.processes:
                self._idle.pop(0)[1].kill()
            return None

    def _give_back(self, imports: tuple[str, ...], process: Process | None) -> None:
        with self._changed:
            self._busy -= 1
            if process is not None and process.alive:
                self._idle.append((imports, process))
            self._changed.notify()

    def _start(self, imports: tuple[str, ...]) -> Process:
        command = [f"{self._toolchain.prefix}/bin/lean", "--threads=1", "--run", str(CHECKER_SOURCE), *imports]
        process = self._sandbox.start(command, {"LEAN_PATH": os.pathsep.join(map(str, self._toolchain.libraries))})
        try:
            if _ask(process, control(imports), START_SECONDS) != LeanVerdict("proved"):
                raise LeanOutage(
                    f"Lean did not start with the imports {list(imports)}. Check that they were built by "
                    f"{self._toolchain.prefix}, and that env_config.memory_mb is enough."
                )
        except BaseException:
            process.kill()
            raise
        return process


def _ask(process: Process, request: ProofRequest, seconds: float) -> LeanVerdict | None:
    """None if the process has died. One that takes too long is killed."""
    deadline, answer = time.monotonic() + seconds, b""
    try:
        process.stdin.write(f"{request.encode()}\n".encode())
        process.stdin.flush()
    except BrokenPipeError:
        return None
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        while not answer.endswith(b"\n") and len(answer) < MAX_ANSWER_BYTES:
            if selector.select(PATIENCE):
                if not (more := os.read(process.stdout.fileno(), MAX_ANSWER_BYTES)):
                    return None
                answer += more
            elif time.monotonic() > deadline:
                process.kill()
                return EXHAUSTED
    return decode(answer)


def _cause_of_death(process: Process) -> LeanVerdict:
    """A stack overflow or a memory limit is the tactic's doing. A kill from outside is an outage."""
    exit_code, exceeded = process.wait()
    process.kill()
    if exceeded is None and -exit_code in (signal.SIGKILL, signal.SIGTERM):
        raise LeanOutage("Lean was killed from outside. The machine may be out of memory.")
    return EXHAUSTED
