"""The warden's main loop. It talks to the trainer over one socket:

    trainer: the job, as a marshalled dict
    warden:  "started"
    warden:  "ended EXIT_CODE [LIMIT]"

When the trainer hangs up or dies, the program is ended. When the warden fails, it says why on standard error.
"""
# ruff: noqa: PTH103, PTH120, PTH123, PTH208

import marshal
import os
import resource
import select
import signal
import sys
import time

from .cell import Cell

MAX_OPEN_FILES = 256
MAX_SLOWDOWN = 20
"""However busy the machine, a program ends after so many times its time limit."""
KILLED = -signal.SIGKILL


def main() -> None:
    socket_fd = os.dup2(int(sys.argv[1]), 3)  # the trainer's number for it may be too high for `select`
    os.set_inheritable(socket_fd, False)
    os.set_blocking(socket_fd, True)  # it is not if the trainer has set a default timeout for sockets
    os.closerange(socket_fd + 1, max(map(int, os.listdir("/dev/fd"))) + 1)  # bubblewrap leaves a pipe open
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # process 1 receives only the signals that it handles
    with open(socket_fd, "rb", closefd=False) as stream:
        job = marshal.load(stream)
    cell = _cell(job)
    child_ended = _pipe_for(signal.SIGCHLD)
    errors, errors_in = os.pipe()
    if (program := os.fork()) == 0:
        try:
            _become_program(job, cell)
        except BaseException as error:
            os.write(errors_in, f"cannot start {job['argv'][0]}: {error}".encode(errors="replace"))
        os._exit(1)
    try:
        os.close(errors_in)
        if problem := os.read(errors, 4096):
            sys.exit(problem.decode(errors="replace"))
        os.write(socket_fd, b"started\n")
        exit_code, exceeded = _watch(job, cell, program, socket_fd, child_ended)
    finally:
        cell.clear(program)
    os.write(socket_fd, f"ended {exit_code} {exceeded}\n".encode())
    os._exit(0)  # faster than Python's own shutdown


def _cell(job: dict) -> Cell:
    if job["isolated"]:
        from .isolated import Isolated

        return Isolated(job["become_nobody"])
    from .unconfined import Unconfined

    sys.path.append(job["psutil_path"])
    return Unconfined(job["folder"])


def _pipe_for(number: int) -> int:
    """A pipe that can be read whenever the signal has come."""
    out, into = os.pipe()
    os.set_blocking(into, False)
    signal.set_wakeup_fd(into, warn_on_full_buffer=False)
    signal.signal(number, lambda *_: None)
    return out


def _become_program(job: dict, cell: Cell) -> None:
    os.setsid()
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the program would inherit that
        signal.signal(number, signal.SIG_DFL)
    cell.enter(job["processes"])
    os.chdir(cell.folder)
    for name, content in job["files"].items():
        os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
        with open(name, "wb") as file:
            file.write(content)
    if job["long_lived"]:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    # One call can allocate a file of any size, faster than the warden looks.
    largest_file = max(job["memory"], job["output"]) + 1
    ceilings = {resource.RLIMIT_FSIZE: largest_file, resource.RLIMIT_NOFILE: MAX_OPEN_FILES, resource.RLIMIT_CORE: 0}
    for kind, ceiling in ceilings.items():
        resource.setrlimit(kind, (ceiling, ceiling))
    os.execvpe(job["argv"][0], job["argv"], {"HOME": cell.folder, "TMPDIR": cell.folder, **job["env"]})


def _watch(job: dict, cell: Cell, program: int, socket_fd: int, child_ended: int) -> tuple[int, str]:
    """The program's exit code, and the limit that it exceeded, if any."""
    start = looked = time.monotonic()
    asleep = cpu_seconds = 0.0
    tick = cell.tick
    while True:
        ready, _, _ = select.select([socket_fd, child_ended], [], [], tick)
        if socket_fd in ready:
            return KILLED, ""
        if ready:
            os.read(child_ended, 4096)
        exit_code = _reap(program)
        if not job["long_lived"] and os.fstat(1).st_size + os.fstat(2).st_size > job["output"]:
            return KILLED, "output"
        if exit_code is not None:
            return (KILLED, "memory") if exit_code == -signal.SIGXFSZ else (exit_code, "")
        usage, now = cell.usage(program), time.monotonic()
        if not usage.is_runnable and usage.cpu_seconds <= cpu_seconds:
            asleep += min(now - looked, 2 * tick)  # after a longer gap, it was the warden that was kept waiting
        looked, cpu_seconds = now, usage.cpu_seconds
        if usage.memory > job["memory"]:
            return KILLED, "memory"
        if usage.processes > job["processes"]:
            return KILLED, ""
        if job["long_lived"]:
            tick = cell.tick if usage.is_runnable else 0.05  # it mostly waits for its next request
        elif max(cpu_seconds + asleep, (now - start) / MAX_SLOWDOWN) > job["seconds"]:
            return KILLED, "time"


def _reap(program: int) -> int | None:
    """Collects the children that have ended, orphans included. Returns the program's exit code if it is one."""
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == 0:
            return None
        if pid == program:
            return os.waitstatus_to_exitcode(status)
