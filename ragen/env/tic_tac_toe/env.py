"""Tic-tac-toe against a built-in opponent: episodes, rewards and metrics."""

import random
from dataclasses import dataclass
from typing import Literal

from ragen.env.base import Action, BaseLanguageBasedEnv, Mode, StepResult
from ragen.env.config import EnvConfig
from ragen.env.tic_tac_toe.board import DRAW, WIN, TicTacToeBoard, optimal_moves, parse_cell, value
from ragen.seeds import derive_seed, given_or_random


@dataclass
class TicTacToeEnvConfig(EnvConfig):
    opponent: Literal["random", "minimax"] = "random"
    """Picks uniformly among the free cells, or among the optimal moves."""


SUCCESS_REWARD = 1.0
REWARDS = {"unfinished": 0.0, "win": SUCCESS_REWARD, "draw": 0.5, "loss": 0.0, "illegal": -1.0, "parse_error": -1.0}
"""By result. A draw with no mistake is a success, and pays as one."""


class TicTacToeEnv(BaseLanguageBasedEnv):
    """Success is a win, or a draw in which every move was optimal: perfect play can always reach one of them.

    There is no `task_key()`. With ten starts that lead to the same positions, no content can be held out.
    """

    config: TicTacToeEnvConfig

    def __init__(self, config: TicTacToeEnvConfig | None = None) -> None:
        super().__init__(config or TicTacToeEnvConfig())
        self.reset(seed=0)

    def reset(self, seed: int | None = None, mode: Mode | None = None) -> str:
        """The agent opens on even seeds. On odd ones the seed fixes the opponent's opening. `mode` has no effect."""
        seed = given_or_random(seed)
        self._board, self._result = TicTacToeBoard(), "unfinished"
        self._last_reply: str | None = None
        self._was_optimal: list[bool] = []
        self._rng = random.Random(derive_seed("tic_tac_toe start", seed))
        if seed % 2:
            self._reply()
        self._mark = self._board.to_move
        return self.render()

    def seed_episode(self, seed: int) -> None:
        """Reseed the opponent's moves from here on, so that a group shares its start but not its luck."""
        self._rng = random.Random(derive_seed("tic_tac_toe opponent", seed))

    def step(self, action: Action) -> StepResult:
        """Play a move and the opponent's reply. A finished episode stays as it is."""
        cell, reward = parse_cell(action), 0.0
        is_valid = cell in self.legal_actions()
        if not self._done():
            self._was_optimal.append(cell in optimal_moves(self._board))
            self._result = "parse_error" if cell is None else self._play(cell) if is_valid else "illegal"
            reward = SUCCESS_REWARD if self._succeeded() else REWARDS[self._result]
        info = {
            "success": self._succeeded(),
            "action_is_valid": is_valid,
            "action_is_effective": is_valid,
            "result": self._result,
        }
        return self.render(), reward, self._done(), info

    def render(self) -> str:
        lines = [f"You are {self._mark}.", str(self._board)]
        if self._last_reply:
            lines.append(f"Opponent's last move: {self._last_reply}")
        lines.append(f"Result: {self._result}" if self._done() else f"Free cells: {', '.join(self._board.moves())}")
        return "\n".join(lines)

    def legend(self) -> str:
        return (
            "A move is one free cell, shown as a dot. Write its row letter, then its column digit. "
            "Any other move forfeits the game."
        )

    def legal_actions(self) -> list[str]:
        return [] if self._done() else self._board.moves()

    def solve(self) -> list[str] | None:
        """The next move alone, as later ones depend on the opponent. None where success cannot be forced."""
        if self._done():
            return [] if self._succeeded() else None
        board = self._board
        if value(board) < (DRAW if all(self._was_optimal) else WIN):
            return None
        return [max(optimal_moves(board), key=lambda cell: board.play(cell).winner is not None)]

    def episode_metrics(self) -> dict[str, float]:
        """A flag for each result, of which one is set, and the share of the agent's moves that were optimal."""
        flags = {result: float(result == self._result) for result in REWARDS}
        return flags | {"optimal_move_rate": sum(self._was_optimal) / max(1, len(self._was_optimal))}

    def _play(self, cell: str) -> str:
        """Return the result after this move and any reply."""
        self._board = self._board.play(cell)
        if self._board.moves():
            self._reply()
        if winner := self._board.winner:
            return "win" if winner == self._mark else "loss"
        return "unfinished" if self._board.moves() else "draw"

    def _reply(self) -> None:
        moves = optimal_moves(self._board) if self.config.opponent == "minimax" else self._board.moves()
        self._last_reply = self._rng.choice(moves)
        self._board = self._board.play(self._last_reply)

    def _succeeded(self) -> bool:
        return self._result == "win" or (self._result == "draw" and all(self._was_optimal))

    def _done(self) -> bool:
        return self._result != "unfinished"


if __name__ == "__main__":
    from ragen.env.play import play

    play("TicTacToe")
