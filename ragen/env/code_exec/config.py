"""The settings of CodeExec."""

import math
from dataclasses import dataclass
from typing import get_args

from ragen.env.checks import require
from ragen.env.data import DatasetConfig
from ragen.env.sandbox import SandboxKind

MIN_MEMORY_MB = 32
"""Python itself needs a part of this."""


@dataclass(kw_only=True)
class CodeExecEnvConfig(DatasetConfig):
    """A dataset has `question` and `input_output`, and any of `solutions`, `starter_code`, `difficulty`."""

    sandbox: SandboxKind = "bubblewrap"
    seconds_per_test: float = 5.0
    memory_mb: int = 256
    partial_credit: bool = False
    """Pay the share of the tests that pass, instead of all or nothing."""
    compile_failure_reward: float = -0.1
    """Also for an empty answer."""
    difficulties: list[str] | None = None
    """Keep only the rows whose `difficulty` is one of these."""

    def __post_init__(self) -> None:
        super().__post_init__()
        kinds, seconds, reward = get_args(SandboxKind), self.seconds_per_test, self.compile_failure_reward
        require(self.sandbox in kinds, "sandbox", self.sandbox, " or ".join(kinds))
        require(0 < seconds < math.inf, "seconds_per_test", seconds, "finite and above 0")
        require(self.memory_mb >= MIN_MEMORY_MB, "memory_mb", self.memory_mb, f"at least {MIN_MEMORY_MB}")
        require(-math.inf < reward <= 0, "compile_failure_reward", reward, "finite and at most 0")
        require(self.difficulties != [], "difficulties", self.difficulties, "a list of names, or null for all rows")
        if self.data_path is None:
            self.refuse_without_data("difficulties")
