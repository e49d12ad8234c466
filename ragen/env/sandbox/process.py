"""The trainer's end of the line to a warden."""

import contextlib
import marshal
import socket
import subprocess
from typing import IO, Any, cast

from ragen.env.sandbox.launch import Launch, Streams, memory_file
from ragen.env.sandbox.limits import Exceeded, SandboxError

PATIENCE = 0.1
"""No wait is longer, because a thread receives `TimedOut` only between system calls."""


class Process:
    """A running program. It ends with `kill()`, with this object, or with this process, whichever goes first."""

    stdin: IO[bytes]
    stdout: IO[bytes]

    def __init__(self, launch: Launch, job: dict[str, Any], streams: Streams | None = None) -> None:
        """Returns once the program has started. With no `streams`, it gets pipes."""
        self._heard = b""
        self._warden: subprocess.Popen[bytes] | None = None
        self._line, far_end = socket.socketpair()
        self._errors = memory_file() if streams is None else cast(IO[bytes], streams[2])
        try:
            with far_end:
                self._warden, place = launch(
                    far_end.fileno(), streams or (subprocess.PIPE, subprocess.PIPE, self._errors)
                )
            self.stdin, self.stdout = cast(IO[bytes], self._warden.stdin), cast(IO[bytes], self._warden.stdout)
            with contextlib.suppress(ConnectionError):  # a warden that is gone has left its reason in `_errors`
                self._line.sendall(marshal.dumps(job | place))
            self._line.settimeout(PATIENCE)
            self._hear(lines=1)
        except BaseException:
            self.kill()
            raise
        finally:
            if streams is None:
                self._errors.close()

    @property
    def alive(self) -> bool:
        return self._warden is not None and self._warden.poll() is None

    def wait(self) -> tuple[int, Exceeded | None]:
        """Before `kill()`: the exit code, and any limit exceeded. Raises `SandboxError` if the sandbox failed."""
        _, exit_code, *exceeded = self._hear(lines=2).split()
        return int(exit_code), cast(Exceeded, exceeded[0]) if exceeded else None

    def kill(self) -> None:
        """End the program and all that it started, and wait until they are gone."""
        with contextlib.suppress(OSError):
            self._line.shutdown(socket.SHUT_WR)  # unlike closing, this works though a fork of ours holds a copy
        if self._warden is not None:
            self._warden.wait()
            for pipe in filter(None, (self._warden.stdin, self._warden.stdout)):
                with contextlib.suppress(BrokenPipeError):
                    pipe.close()
        self._line.close()

    def _hear(self, lines: int) -> str:
        """The last of the warden's first so many lines."""
        while self._heard.count(b"\n") < lines:
            try:
                more = self._line.recv(4096)
            except TimeoutError:
                continue
            except ConnectionError:
                more = b""
            if not more:
                raise SandboxError(f"The sandbox failed: {self._last_words()}")
            self._heard += more
        return self._heard.decode().splitlines()[lines - 1]

    def _last_words(self) -> str:
        self.kill()
        if self._errors.closed:
            return "its warden is gone"
        self._errors.seek(0)
        return self._errors.read().decode(errors="replace").strip()[-500:] or "its warden is gone"
