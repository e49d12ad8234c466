"""The FrozenLake environment."""

import random

from ragen.env.base import Action, BaseDiscreteActionEnv, Mode, StepResult
from ragen.env.frozen_lake.config import FrozenLakeEnvConfig
from ragen.env.frozen_lake.lake import Lake, shared_lake
from ragen.env.frozen_lake.maps import draw_map, map_key
from ragen.env.grid import coordinate_hint, render_board
from ragen.seeds import derive_seed, given_or_random

SYMBOLS = "Symbols: P player, _ ice, O hole, G goal, X player in hole, √ player on goal."
_SYMBOL_OF_TILE = str.maketrans("SFHG", "__OG")
_PLAYER_ON_TILE = {"S": "P", "F": "P", "H": "X", "G": "√"}


class FrozenLakeEnv(BaseDiscreteActionEnv):
    """Walk to the goal for a reward of 1. A hole ends the episode with nothing."""

    config: FrozenLakeEnvConfig

    def __init__(self, config: FrozenLakeEnvConfig | None = None) -> None:
        super().__init__(config or FrozenLakeEnvConfig())
        self._start(seed=0, mode=None)

    @property
    def lake(self) -> Lake:
        """The current map, with its rules."""
        return self._lake

    def reset(self, seed: int | None = None, mode: Mode | None = None) -> str:
        self._start(given_or_random(seed), mode)
        return self.render()

    def _start(self, seed: int, mode: Mode | None) -> None:
        rows = draw_map(self.config.size, self.config.p, seed, mode)
        self._lake = shared_lake(rows, self.config.is_slippery, self.config.success_rate)
        self._player = self._lake.start
        self._slip_rng = random.Random(derive_seed("frozen_lake slip", seed))

    def step(self, action: Action) -> StepResult:
        action_id = self.action_id(action)
        before, reward = self._player, 0.0
        if action_id is not None:
            self._player, reward = self._lake.move(before, action_id - 1, self._slip_rng)
        tile = self._lake.tiles[self._player]
        info = {
            "success": tile == "G",
            "action_is_valid": action_id is not None,
            "action_is_effective": self._player != before,
        }
        return self.render(), reward, tile in "GH", info

    def render(self) -> str:
        tiles, player, size = self._lake.tiles, self._player, len(self._lake.rows)
        symbols = tiles.translate(_SYMBOL_OF_TILE)
        symbols = symbols[:player] + _PLAYER_ON_TILE[tiles[player]] + symbols[player + 1 :]
        rows = [symbols[first : first + size] for first in range(0, len(symbols), size)]
        return render_board(rows, self._places(), self.config.observation_format)

    def _places(self) -> dict[str, list[tuple[int, int]]]:
        lake = self._lake
        player = {"G": "Player on goal", "H": "Player in hole"}.get(lake.tiles[self._player], "Player")
        cells = {"Start": [lake.start], "Goal": [lake.goal], player: [self._player], "Holes": lake.holes}
        return {label: [divmod(cell, len(lake.rows)) for cell in group] for label, group in cells.items()}

    def legend(self) -> str:
        config = self.config
        slip = 1 - config.success_rate if config.is_slippery else 0
        sentences = [
            SYMBOLS if config.observation_format != "coord" else "",
            coordinate_hint(config.observation_format),
            f"The ice is slippery: {100 * slip:.3g}% of moves go sideways." if slip else "",
        ]
        return " ".join(filter(None, sentences))

    def task_key(self) -> str:
        return map_key(self._lake.rows)

    def solve(self) -> list[str] | None:
        """A shortest safe path. With slip, the moves of a best policy: ask again after each, as it may go astray."""
        route = self._lake.route(self._player)
        return None if route is None else [self.config.action_lookup[direction + 1] for direction in route]


if __name__ == "__main__":
    from ragen.env.play import play

    play("FrozenLake")
