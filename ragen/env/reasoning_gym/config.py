"""The settings of the reasoning-gym adapter."""

from dataclasses import dataclass, field
from typing import Any, Literal

from ragen.env.checks import require


@dataclass
class ReasoningGymEnvConfig:
    task: str = "chain_sum"
    """The name of one of the library's generators."""
    settings: dict[str, Any] = field(default_factory=dict)
    """That generator's own settings, such as `{max_terms: 4}`."""
    partial_credit: bool = False
    """Pay the library's score. Otherwise only a full score pays, because many tasks give some credit for junk."""
    sandbox: Literal["bubblewrap", "unsafe_none"] = "bubblewrap"
    """Where those tasks run whose scorer evaluates the answer as Python."""

    def __post_init__(self) -> None:
        require(self.task != "composite", "task", self.task, "one task. To mix tasks, give each a tag")
        for name in ("seed", "size"):
            value = self.settings.get(name)
            require(name not in self.settings, f"settings.{name}", value, "left out, as RAGEN draws the tasks")
