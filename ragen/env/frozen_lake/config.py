"""The settings of FrozenLake."""

from dataclasses import dataclass, field

from ragen.env.checks import require, require_probability
from ragen.env.grid import ObservationFormat, check_observation_format

MAX_SIZE = 64


@dataclass
class FrozenLakeEnvConfig:
    size: int = 4
    """The number of rows, and of columns."""
    p: float = 0.9
    """The chance that a tile is ice and not a hole."""
    is_slippery: bool = True
    success_rate: float = 0.8
    """On slippery ice, the chance of moving as intended. The two perpendicular directions share the rest."""
    observation_format: ObservationFormat = "grid"
    action_lookup: dict[int, str] = field(default_factory=lambda: {1: "Left", 2: "Down", 3: "Right", 4: "Up"})
    """What the moves left, down, right and up are called."""

    def __post_init__(self) -> None:
        require(2 <= self.size <= MAX_SIZE, "size", self.size, f"from 2 to {MAX_SIZE}")
        require_probability("p", self.p)
        require_probability("success_rate", self.success_rate)
        check_observation_format(self.observation_format)
        names = {name.casefold() for name in self.action_lookup.values() if name and name == name.strip()}
        require(
            self.action_lookup.keys() == {1, 2, 3, 4} and len(names) == 4,
            "action_lookup",
            self.action_lookup,
            "four different names, with no space around them, for the ids 1 (left), 2 (down), 3 (right) and 4 (up)",
        )
