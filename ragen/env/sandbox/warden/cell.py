"""What the warden needs of the place where a program runs."""

from abc import ABC, abstractmethod


class ProgramUsage:
    """What all of a program's processes hold now, and have used so far."""

    def __init__(self, memory: int) -> None:
        self.memory = memory
        self.cpu_seconds = 0.0
        self.processes = 0
        """Left at 0 where the kernel enforces the limit."""
        self.is_runnable = False


class Cell(ABC):
    """Where a program runs, and how it is measured and cleaned up there: `Isolated` in bubblewrap, or `Unconfined`."""

    folder: str
    """The program's working folder."""
    tick: float
    """Seconds between two looks at the program."""

    @abstractmethod
    def enter(self, processes: int) -> None:
        """Called in the program's process before it starts. Makes `folder`."""

    @abstractmethod
    def usage(self, program: int) -> ProgramUsage:
        """Scratch files count as memory."""

    @abstractmethod
    def clear(self, program: int) -> None:
        """Leave no process and no file behind once the warden has exited."""
