"""The Sokoban environment: episodes, rewards and observations."""

import random

from ragen.env.base import Action, BaseDiscreteActionEnv, Mode, StepResult
from ragen.env.grid import coordinate_hint, render_board
from ragen.env.holdout import draw_task
from ragen.env.sokoban.board import Board, Tile
from ragen.env.sokoban.boxoban import level_pool
from ragen.env.sokoban.config import SokobanEnvConfig
from ragen.env.sokoban.generator import generate_level
from ragen.env.sokoban.solver import shortest_solution

STEP_REWARD = -0.1
BOX_REWARD = 1.0
"""Paid when a box reaches a target, and taken back when it leaves."""
SOLVED_REWARD = 10.0

PLACE_LABELS = {
    Tile.WALL: "Walls",
    Tile.TARGET: "Targets",
    Tile.BOX: "Boxes",
    Tile.BOX_ON_TARGET: "Boxes on target",
    Tile.PLAYER: "Player",
    Tile.PLAYER_ON_TARGET: "Player on target",
}


class SokobanEnv(BaseDiscreteActionEnv):
    """Push every box onto a target."""

    config: SokobanEnvConfig

    def __init__(self, config: SokobanEnvConfig | None = None) -> None:
        super().__init__(config or SokobanEnvConfig())
        self._levels = level_pool(self.config.data_path, self.config.val_data_path)
        self._rng = random.Random()
        self._start: Board | None = None
        self._current: Board | None = None
        self._steps_left = 0

    @property
    def board(self) -> Board:
        """The current position."""
        return _started(self._current)

    def reset(self, seed: int | None = None, mode: Mode | None = None) -> str:
        """Start the level of `seed`. With no seed, levels continue in a sequence that the last seed fixes."""
        if seed is None:
            seed = self._rng.getrandbits(32)
        self._rng.seed(int(seed))
        self._start = self._current = self._draw(int(seed), mode)
        self._steps_left = self.config.max_steps
        return self.render()

    def step(self, action: Action) -> StepResult:
        """Play one action. One that is blocked or unknown still costs a step. A finished episode stays as it is."""
        before = self.board
        action_id = self.action_id(action)
        reward = 0.0
        if not self._done():
            self._steps_left -= 1
            self._current = before if action_id is None else before.move(action_id)
            reward = _reward(before, self.board)
        info = {
            "success": self.board.solved,
            "action_is_valid": action_id is not None,
            "action_is_effective": self.board.player != before.player,
        }
        return self.render(), reward, self._done(), info

    def render(self) -> str:
        tiles = self.board.tiles()
        rows = ["".join(self.config.grid_lookup[tile] for tile in row) for row in tiles]
        return render_board(rows, self._places(tiles), self.config.observation_format)

    def legend(self) -> str:
        symbols = "" if self.config.observation_format == "coord" else super().legend()
        return "\n".join(filter(None, [symbols, coordinate_hint(self.config.observation_format)]))

    def task_key(self) -> str:
        """The starting position in standard notation, whatever the symbols and the observation format."""
        return _started(self._start).to_text()

    def solve(self) -> list[str] | None:
        """A shortest list of actions that wins from here in the steps left, or None if none is found."""
        solution = shortest_solution(self.board, self._steps_left)
        return None if solution is None else [self.config.action_lookup[action] for action in solution]

    def _draw(self, seed: int, mode: Mode | None) -> Board:
        if self._levels and self.config.val_data_path and (self.config.data_path or mode != "train"):
            return Board.from_text(self._levels.pick(seed, mode))
        return draw_task(self._level, Board.to_text, seed, mode)

    def _level(self, seed: int) -> Board:
        if self._levels and self.config.data_path:
            return Board.from_text(self._levels.pick(seed, None))
        return generate_level(*self.config.dim_room, self.config.num_boxes, self.config.search_depth, seed)

    def _done(self) -> bool:
        return self.board.solved or self._steps_left == 0

    def _places(self, tiles: list[list[Tile]]) -> dict[str, list[tuple[int, int]]]:
        cells: dict[Tile, list[tuple[int, int]]] = {tile: [] for tile in Tile}
        for r, row in enumerate(tiles):
            for c, tile in enumerate(row):
                cells[tile].append((r, c))
        if self.config.observation_format != "coord":
            cells[Tile.WALL] = []  # the grid shows them, and listing them would be most of the observation
        return {label: cells[tile] for tile, label in PLACE_LABELS.items()}


def _started(board: Board | None) -> Board:
    if board is None:
        raise RuntimeError("Sokoban has no level yet. Call reset() first.")
    return board


def _reward(before: Board, after: Board) -> float:
    return STEP_REWARD + BOX_REWARD * (after.boxes_placed - before.boxes_placed) + SOLVED_REWARD * after.solved


if __name__ == "__main__":
    from ragen.env.play import play

    play("SimpleSokoban")
