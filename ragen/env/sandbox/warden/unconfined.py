"""With no isolation, on Linux or macOS. A program's processes are those of its session."""
# ruff: noqa: PTH102, PTH118

import contextlib
import os
import shutil
import signal

from .cell import Cell, ProgramUsage


class Unconfined(Cell):
    tick = 0.05

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def enter(self, processes: int) -> None:
        """RLIMIT_NPROC would count all of the user's processes, so `usage` counts the program's instead."""
        os.mkdir(self.folder, 0o700)

    def usage(self, program: int) -> ProgramUsage:
        import psutil  # slow to import, and most programs end before the first look

        usage = ProgramUsage(memory=self._scratch_bytes())
        for pid in psutil.pids():
            with contextlib.suppress(OSError, psutil.Error):
                if os.getsid(pid) == program:
                    process = psutil.Process(pid)
                    memory = process.memory_info()
                    usage.memory += memory.rss - getattr(memory, "shared", 0)
                    usage.cpu_seconds += sum(process.cpu_times()[:4])
                    usage.processes += process.num_threads()
                    # macOS calls a process that sleeps running too.
                    usage.is_runnable |= psutil.LINUX and process.status() == psutil.STATUS_RUNNING
        return usage

    def clear(self, program: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies
            os.killpg(program, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(program, 0)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _scratch_bytes(self) -> int:
        total = 0
        for folder, _, names in os.walk(self.folder):
            for name in names:
                with contextlib.suppress(OSError):
                    total += os.lstat(os.path.join(folder, name)).st_size
        return total
