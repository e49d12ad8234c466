"""The Sudoku environment: episodes and rewards."""

import random

from ragen.env.base import Action, BaseLanguageBasedEnv, Mode, StepResult
from ragen.env.sudoku.config import SudokuEnvConfig
from ragen.env.sudoku.generator import draw_puzzle, grid_key
from ragen.env.sudoku.grid import EMPTY, layout_of
from ragen.env.sudoku.moves import Move, parse_move
from ragen.env.sudoku.solver import plan_moves
from ragen.env.sudoku.view import Feedback, clash_feedback, observation
from ragen.seeds import given_or_random

WRONG_NUMBER_SHARE = 0.5
"""The part of `correct_placement_score` that a legal number earns when it is not the solution's."""


class SudokuEnv(BaseLanguageBasedEnv):
    """Fill the grid. A cell pays only for the first number placed in it, so no detour beats solving directly."""

    config: SudokuEnvConfig

    def __init__(self, config: SudokuEnvConfig | None = None) -> None:
        super().__init__(config or SudokuEnvConfig())
        self._layout = layout_of(self.config.grid_size)
        self.reset(seed=0)

    def reset(self, seed: int | None = None, mode: Mode | None = None) -> str:
        seed = given_or_random(seed)
        self._puzzle = draw_puzzle(self.config.grid_size, self.config.blanks, seed, mode)
        self._grid = list(self._puzzle.givens)
        self._paid: set[int] = set()
        self._steps = 0
        self._feedback = Feedback()
        return self.render()

    def step(self, action: Action) -> StepResult:
        """Play one move. One that is refused still costs a step. A finished episode stays as it is."""
        move, before = parse_move(action), self._grid.copy()
        reward, is_valid, is_correct = 0.0, False, False
        if not self._done():
            self._steps += 1
            if refusal := self._refusal(move):
                self._feedback, reward = refusal, self.config.invalid_action_score
            else:
                assert move is not None
                reward, is_correct = self._play(move)
                is_valid = True
        remaining = self._grid.count(EMPTY)
        info = {
            "success": self._solved(),
            "action_is_valid": is_valid,
            "action_is_effective": self._grid != before,
            "correct_placement": is_correct,
            "steps_remaining": self._steps_left(),
            "cells_filled": len(self._grid) - remaining,
            "cells_remaining": remaining,
        }
        return self.render(), float(reward), self._done(), info

    def render(self) -> str:
        return observation(self.config, self._puzzle, self._grid, self._feedback, self._steps)

    def legend(self) -> str:
        size, side = self._layout.size, self._layout.box_side
        return (
            f"Numbers, rows and columns run from 1 to {size}, and boxes are {side} x {side}. A dot is an empty cell. "
            "Write 'place N at R,C' to put the number N in row R, column C. "
            "You may overwrite a number of your own, or remove it with 'erase R,C'."
        )

    def task_key(self) -> str:
        return grid_key(self._puzzle.givens)

    def solve(self) -> list[str] | None:
        """Moves that win from here, correcting any wrong numbers, or None if they outnumber the steps left."""
        moves = plan_moves(self._layout, self._grid, self._puzzle.solution)
        return list(map(str, moves)) if len(moves) <= self._steps_left() else None

    def sample_action(self, rng: random.Random) -> str:
        """In a random empty cell, a number that clashes with nothing, or any number if there is none."""
        cell = rng.choice([cell for cell in self._layout.cells if self._grid[cell] == EMPTY] or [0])
        number = rng.choice(self._layout.candidates(self._grid, cell) or range(1, self._layout.size + 1))
        return f"place {number} at {self._layout.name(cell)}"

    def fewest_actions(self) -> int:
        return self.config.blanks

    def _refusal(self, move: Move | None) -> Feedback | None:
        if move is None:
            return Feedback("Refused: that is not a move. Write 'place N at R,C'.")
        if not all(1 <= part <= self._layout.size for part in move if part is not None):
            return Feedback(f"Refused: numbers, rows and columns run from 1 to {self._layout.size}.")
        cell = self._cell(move)
        if self._puzzle.givens[cell] != EMPTY:
            return Feedback(f"Refused: {self._layout.name(cell)} is given.")
        if move.number is not None and self._layout.clashes(self._grid, cell, move.number):
            return clash_feedback(self.config, self._grid, cell, move.number)
        return None

    def _play(self, move: Move) -> tuple[float, bool]:
        """Carry out a legal move. Return its reward, and whether it placed the solution's number."""
        cell = self._cell(move)
        self._grid[cell] = move.number or EMPTY
        if move.number is None:
            self._feedback = Feedback(f"Erased {self._layout.name(cell)}.")
            return 0.0, False
        is_correct = move.number == self._puzzle.solution[cell]
        verdict = "correct" if is_correct else "legal, but wrong"
        self._feedback = Feedback(f"Placed {move.number} at {self._layout.name(cell)}: {verdict}.")
        share = 0.0 if cell in self._paid else 1.0 if is_correct else WRONG_NUMBER_SHARE
        self._paid.add(cell)
        return share * self.config.correct_placement_score + self._solved() * self.config.completion_bonus, is_correct

    def _cell(self, move: Move) -> int:
        return (move.row - 1) * self._layout.size + move.column - 1

    def _steps_left(self) -> int:
        return self.config.step_limit - self._steps

    def _solved(self) -> bool:
        return EMPTY not in self._grid  # no clash is ever written, so a full grid is the one solution

    def _done(self) -> bool:
        return self._solved() or self._steps_left() == 0


if __name__ == "__main__":
    from ragen.env.play import play

    play("SimpleSudoku")
