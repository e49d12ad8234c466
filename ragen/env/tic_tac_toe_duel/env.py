"""Tic-tac-toe for two seats. It is the smallest example of a `BaseMultiAgentEnv`."""

import copy
import random
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

from ragen.env.config import EnvConfig
from ragen.env.multi_agent import BaseMultiAgentEnv, Bot, SeatStep, random_bot
from ragen.env.tic_tac_toe.board import CELLS, FREE, TicTacToeBoard, optimal_moves


@dataclass
class TicTacToeDuelEnvConfig(EnvConfig):
    win_reward: float = 1.0
    draw_reward: float = 0.0
    loss_reward: float = -1.0
    render_mode: Literal["grid", "letters"] = "grid"
    """`letters` gives each mark in each cell a character of its own, which a model with random weights learns from."""


_OTHER = {"X": "O", "O": "X"}
_LETTERS = "abcdefghi"
_LEGENDS = {
    "grid": "A move is one free cell, shown as a dot. Write its row letter, then its column digit.",
    "letters": "The cells are the letters a to i, row by row. Yours are in upper case, the opponent's in lower case, "
    "and a free cell is a dot. A move is a free cell's letter.",
}


def minimax_bot(game: "TicTacToeDuelEnv", seat: str, rng: random.Random) -> str:
    return game.names[rng.choice(optimal_moves(game.board))]


class TicTacToeDuelEnv(BaseMultiAgentEnv):
    """X opens. Naming no free cell loses the game."""

    config: TicTacToeDuelEnvConfig
    seats = ("X", "O")
    bots: ClassVar[Mapping[str, Bot]] = {"random": random_bot, "minimax": minimax_bot}

    def __init__(self, config: TicTacToeDuelEnvConfig | None = None) -> None:
        super().__init__(config or TicTacToeDuelEnvConfig())
        self.names = dict(zip(CELLS, _LETTERS if self.config.render_mode == "letters" else CELLS, strict=True))
        """What a move calls each cell."""
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        self.board = TicTacToeBoard()
        self._winner: str | None = None

    def active_seats(self) -> list[str]:
        return [self.board.to_move] if self._winner is None and self.board.moves() else []

    def render(self, seat: str) -> str:
        if self.config.render_mode == "grid":
            return f"You are {seat}.\n{self.board}"
        marks = zip(self.board.marks, _LETTERS, strict=True)
        cells = "".join({FREE: FREE, seat: letter.upper()}.get(mark, letter) for mark, letter in marks)
        return f"{cells[:3]}\n{cells[3:6]}\n{cells[6:]}"

    def legend(self, seat: str) -> str:
        return _LEGENDS[self.config.render_mode]

    def legal_actions(self, seat: str) -> list[str]:
        return [self.names[cell] for cell in self.board.moves()] if seat in self.active_seats() else []

    def step(self, actions: Mapping[str, str]) -> dict[str, SeatStep]:
        if not self.active_seats():
            return {}
        mover = self.board.to_move
        free = {self.names[cell].upper(): cell for cell in self.board.moves()}
        if cell := free.get(actions.get(mover, "").strip().upper()):
            self.board, is_valid = self.board.play(cell), True
            self._winner = self.board.winner
        else:
            self._winner, is_valid = _OTHER[mover], False
        steps = {seat: self._result(seat) for seat in self.seats}
        steps[mover].info.update(action_is_valid=is_valid, move=cell or "")
        return steps

    def standings(self) -> dict[str, float]:
        return {seat: 0.5 if self._winner is None else float(seat == self._winner) for seat in self.seats}

    def fork(self) -> Self:
        return copy.copy(self)  # a board never changes

    def _result(self, seat: str) -> SeatStep:
        config, over = self.config, not self.active_seats()
        reward = {None: config.draw_reward, seat: config.win_reward}.get(self._winner, config.loss_reward)
        return SeatStep(reward if over else 0.0, over, {"success": self._winner == seat})


if __name__ == "__main__":
    from ragen.env.play import play

    play("TicTacToeDuel")
