"""The settings of tic-tac-toe for two seats."""

from dataclasses import dataclass
from typing import Literal

from ragen.env.checks import require


@dataclass
class TicTacToeDuelEnvConfig:
    win_reward: float = 1.0
    draw_reward: float = 0.0
    loss_reward: float = -1.0
    render_mode: Literal["grid", "letters"] = "grid"
    """`letters` gives each mark in each cell a character of its own, which a model with random weights learns from."""

    def __post_init__(self) -> None:
        require(self.render_mode in ("grid", "letters"), "render_mode", self.render_mode, "'grid' or 'letters'")
