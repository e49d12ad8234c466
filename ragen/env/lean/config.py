"""The settings of Lean."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import NonNegativeInt, PositiveInt

from ragen.env.config import Penalty, Seconds, require
from ragen.env.data import DatasetConfig
from ragen.env.data.tables import TABLE_SUFFIXES
from ragen.env.sandbox import SandboxKind
from ragen.errors import ConfigError

SUFFIXES = (".lean", *TABLE_SUFFIXES)
API_KEY_VARIABLE = "LEAN_SERVER_API_KEY"

SERVER_QUEUE_S = 60
"""By default, Kimina lets a request wait this long for a free process before it answers 429."""

_LOCAL_KEYS = ("lean_path", "lean_project", "sandbox", "processes", "memory_mb")
_SERVER_KEYS = ("http_timeout", "max_retries")


@dataclass(kw_only=True)
class LeanEnvConfig(DatasetConfig):
    """A dataset is `.lean` files, or a table with the column `formal_statement`."""

    suffixes = SUFFIXES

    dataset_name_or_path: str | Path | None = None
    """Another name for `data_path`, which may be a bare OWNER/NAME on the hub."""
    dataset_split: str | None = None
    """Another name for `split`."""

    max_steps: PositiveInt = 100
    success_reward: float = 10.0
    step_penalty: Penalty = -0.01
    valid_step_reward: float = 0.0
    invalid_step_reward: Penalty = -0.01
    timeout_penalty: Penalty = -0.02
    max_steps_penalty: Penalty = -2.0
    message_truncate_limit: NonNegativeInt = 300
    """Characters shown of each of Lean's errors. 0 shows as many as of the goals."""

    max_heartbeats: PositiveInt = 50_000
    """For each tactic, in the unit of Lean's `maxHeartbeats`. Unlike time, it does not depend on the machine."""
    request_timeout: Seconds = 30.0
    """Seconds for one check, for work that heartbeats miss."""

    lean_path: str | Path | None = None
    """The `lean` program. By default, the one that scripts/install_lean.sh installs, or else the one on PATH."""
    lean_project: str | Path | None = None
    """A built Lake project, whose libraries theorems may import."""
    sandbox: SandboxKind = "bubblewrap"
    processes: PositiveInt = 2
    memory_mb: PositiveInt = 4096
    """For each process."""

    server_url: str | None = None
    """A Kimina Lean server, to use instead of processes on this machine."""
    http_timeout: float | None = None
    """Seconds for the server's answer. By default, enough for its queue, the imports and the check."""
    max_retries: NonNegativeInt = 3
    api_key: object = field(default=None, repr=False)
    """Refused. It has no type because a failed type check would print it."""

    def __post_init__(self) -> None:
        self.adopt("dataset_name_or_path", hub_name=True)
        self.adopt("dataset_split", "split")
        super().__post_init__()
        self._check_rewards()
        self._check_server()

    def answer_timeout(self) -> float:
        """Kimina gives the imports and the check `request_timeout` each. Hanging up early would kill its process."""
        return SERVER_QUEUE_S + 2 * self.request_timeout + 10 if self.http_timeout is None else self.http_timeout

    def _check_rewards(self) -> None:
        """No action but the last earns anything, and the last earns more than all the others can cost."""
        costs = ("step_penalty", "invalid_step_reward", "timeout_penalty")
        rule = f"from 0 to {abs(self.step_penalty):g}, which step_penalty takes back, or padding a proof would pay"
        require(0 <= self.valid_step_reward <= -self.step_penalty, "valid_step_reward", self.valid_step_reward, rule)
        most = -self.max_steps * sum(getattr(self, key) for key in costs)
        rule = f"above {most:g}, which is max_steps times the cost in {', '.join(costs)}, or giving up could pay"
        require(most < self.success_reward < math.inf, "success_reward", self.success_reward, rule)

    def _check_server(self) -> None:
        if self.api_key is not None or "@" in (self.server_url or ""):
            raise ConfigError(
                "A secret in env_config.api_key or server_url would be kept with the run's settings. "
                f"Remove it, and put the key in the environment variable {API_KEY_VARIABLE}."
            )
        unused, user = (_SERVER_KEYS, "a Kimina server") if self.server_url is None else (_LOCAL_KEYS, "a local Lean")
        for key in filter(self._is_set, unused):
            raise ConfigError(f"env_config.{key} applies only to {user}. Remove it, or change server_url.")
        if self.server_url is not None:
            is_url = re.fullmatch(r"https?://[^\s/?#]+[^\s?#]*", self.server_url) is not None
            require(is_url, "server_url", self.server_url, "an address such as http://localhost:8000")
            rule = "finite and above request_timeout, or a slow tactic would look like an outage"
            require(self.request_timeout < self.answer_timeout() < math.inf, "http_timeout", self.http_timeout, rule)
