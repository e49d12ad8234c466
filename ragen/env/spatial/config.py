"""The settings of Spatial."""

from dataclasses import dataclass, field
from typing import Any

from ragen.env.checks import require
from ragen.env.spatial.kinds import KINDS
from ragen.env.spatial.room import NAMES

MIN_SIDE, MAX_SIDE = 6, 64


@dataclass
class SpatialEnvConfig:
    room_size: tuple[int, int] = (10, 10)
    """The cells from west to east, and from south to north."""
    n_objects: int = 3
    max_exp_steps: int = 10
    """The steps that may come before the answer."""
    eval_tasks: list[str] = field(default_factory=lambda: list(KINDS))
    """The kinds of question, drawn uniformly."""
    # The original RAGEN's configs hold these three. They are accepted at the values that describe this environment.
    level: int = 0
    main: int = 6
    prompt_config: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        size, kinds = self.room_size, self.eval_tasks
        fits = len(size) == 2 and all(MIN_SIDE <= side <= MAX_SIDE for side in size)
        require(fits, "room_size", size, f"two lengths from {MIN_SIDE} to {MAX_SIDE}")
        require(3 <= self.n_objects <= len(NAMES), "n_objects", self.n_objects, f"from 3 to {len(NAMES)}")
        require(bool(kinds) and set(kinds) <= set(KINDS), "eval_tasks", kinds, f"one or more of {', '.join(KINDS)}")
        longest = max(kinds, key=lambda kind: KINDS[kind].steps)
        steps = KINDS[longest].steps
        rule = f"at least {steps}, which {longest} questions can need. Raise it, or leave that kind out of eval_tasks"
        require(self.max_exp_steps >= steps, "max_exp_steps", self.max_exp_steps, rule)
        require(self.level == 0, "level", self.level, "0, one room. For harder tasks raise room_size or n_objects")
        require(self.main == 6, "main", self.main, "6 or left out. Set room_size to size the room")
        rule = "empty. Word the prompt with the tag's env_instruction and ctx_manager.prompts"
        require(not self.prompt_config, "prompt_config", self.prompt_config, rule)
