"""The settings of Sudoku."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

from ragen.env.checks import require

RenderFormat = Literal["simple", "detailed", "with_feedback"]
PERCENT_BLANK = {"easy": 40, "medium": 50, "hard": 60}


@dataclass
class SudokuEnvConfig:
    grid_size: int = 9
    difficulty: Literal["easy", "medium", "hard"] = "easy"
    max_steps: int | None = None
    """Moves in an episode, refused ones included. By default 81, or 256 on the 16 x 16 grid."""
    render_format: RenderFormat = "detailed"
    show_conflicts: bool = True
    """After a clash, name its row, column or box, and mark the numbers in the way."""
    show_valid_numbers: bool = True
    """After a clash, list the numbers that the cell could take."""
    show_candidates: bool = False
    """Always list the numbers that each empty cell could take."""
    correct_placement_score: float = 1.0
    invalid_action_score: float = -0.1
    completion_bonus: float = 10.0

    def __post_init__(self) -> None:
        require(self.grid_size in (4, 9, 16), "grid_size", self.grid_size, "4, 9 or 16")
        require(self.difficulty in PERCENT_BLANK, "difficulty", self.difficulty, f"one of {list(PERCENT_BLANK)}")
        formats = list(get_args(RenderFormat))
        require(self.render_format in formats, "render_format", self.render_format, f"one of {formats}")
        rule = f"{self.blanks} or more, as each puzzle has that many cells to fill"
        require(self.step_limit >= self.blanks, "max_steps", self.max_steps, rule)
        # With any other signs, some detour would earn more than solving the puzzle.
        for key in ("correct_placement_score", "completion_bonus"):
            require(0 <= getattr(self, key) < math.inf, key, getattr(self, key), "a finite number, 0 or more")
        score = self.invalid_action_score
        require(-math.inf < score <= 0, "invalid_action_score", score, "a finite number, 0 or less")

    @property
    def blanks(self) -> int:
        return self.grid_size**2 * PERCENT_BLANK[self.difficulty] // 100

    @property
    def step_limit(self) -> int:
        return max(81, self.grid_size**2) if self.max_steps is None else self.max_steps
