"""What a program may use, and what came of running it."""

import math
from dataclasses import dataclass
from typing import Literal

from ragen.errors import ConfigError

Exceeded = Literal["time", "memory", "output"]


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


class SandboxError(RuntimeError):
    """The sandbox failed, or could not start the program. This says nothing about the program."""
