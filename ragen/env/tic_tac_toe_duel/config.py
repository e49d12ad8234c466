"""The settings of tic-tac-toe for two seats."""

from dataclasses import dataclass


@dataclass
class TicTacToeDuelEnvConfig:
    win_reward: float = 1.0
    draw_reward: float = 0.0
    loss_reward: float = -1.0
