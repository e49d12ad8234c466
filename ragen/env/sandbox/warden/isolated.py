"""Inside bubblewrap, where the warden is process 1: the program cannot kill it, and cannot outlive it."""
# ruff: noqa: PTH101, PTH102, PTH123, PTH208

import ctypes
import os
import resource

from .cell import Cell, ProgramUsage

SCRATCH = ("/tmp", "/dev/shm")
NOBODY = 65534
_PR_SET_DUMPABLE = 4
_ADDR_NO_RANDOMIZE = 0x40000
_BYTES_PER_FILE = 1024  # what the kernel keeps for even an empty one
_MEMORY_FIELDS = (b"RssAnon:", b"RssShmem:", b"VmSwap:", b"VmPTE:")


class Isolated(Cell):
    folder = "/tmp/work"
    tick = 0.01

    def __init__(self, become_nobody: bool) -> None:
        self._become_nobody = become_nobody
        for folder in SCRATCH:  # bubblewrap can do this itself only from version 0.5
            os.chmod(folder, 0o1777)
        libc = ctypes.CDLL(None)
        if libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0):  # or the program could reach the warden through /proc/1
            raise OSError("the warden cannot shield itself")
        libc.personality(_ADDR_NO_RANDOMIZE)  # Python hashes None and most objects by their address

    def enter(self, processes: int) -> None:
        if self._become_nobody:
            os.setgroups([])
            os.setgid(NOBODY)
            os.setuid(NOBODY)
        else:
            processes += 1  # the warden is the same user
        resource.setrlimit(resource.RLIMIT_NPROC, (processes, processes))
        os.mkdir(self.folder)

    def usage(self, program: int) -> ProgramUsage:
        usage = ProgramUsage(memory=sum(map(_bytes_in, SCRATCH)))
        reaped = os.times()
        usage.cpu_seconds = reaped.children_user + reaped.children_system
        for pid in os.listdir("/proc"):
            if pid.isdigit() and pid != "1":
                try:
                    _add_process(usage, pid)
                except (FileNotFoundError, ProcessLookupError):
                    continue
        return usage

    def clear(self, program: int) -> None:
        """The kernel does it all when process 1 exits."""


def _add_process(usage: ProgramUsage, pid: str) -> None:
    usage.cpu_seconds += sum(map(int, _stat(pid)[11:15])) / os.sysconf("SC_CLK_TCK")
    memory = 0
    for thread in os.listdir(f"/proc/{pid}/task"):
        place = f"{pid}/task/{thread}"
        try:
            usage.is_runnable = usage.is_runnable or _stat(place)[0] == b"R"
            memory = memory or _memory(place)  # threads share it, but one that has exited shows none
        except (FileNotFoundError, ProcessLookupError):
            continue
    usage.memory += memory


def _stat(place: str) -> list[bytes]:
    """The fields after the name, which the program chooses. See proc_pid_stat(5)."""
    with open(f"/proc/{place}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()


def _memory(place: str) -> int:
    with open(f"/proc/{place}/status", "rb") as file:
        return 1024 * sum(int(line.split()[1]) for line in file if line.startswith(_MEMORY_FIELDS))


def _bytes_in(folder: str) -> int:
    disk = os.statvfs(folder)
    return (disk.f_blocks - disk.f_bfree) * disk.f_frsize + (disk.f_files - disk.f_ffree) * _BYTES_PER_FILE
