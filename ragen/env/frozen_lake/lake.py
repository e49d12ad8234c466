"""A map's rules, taken from Gymnasium, and the best way across it.

As in Gymnasium, a cell is `row * size + column`, and the directions 0 to 3 are left, down, right and up.
"""

import functools
import random

import numpy as np
from gymnasium.envs.toy_text.frozen_lake import FrozenLakeEnv as GymnasiumFrozenLake

from ragen.env.frozen_lake.maps import Map

DISCOUNT = 0.97
"""Undiscounted, the best policy pushes against an edge for as long as that avoids all risk, and runs out of actions."""


class Lake:
    """Holds no episode's state, so all the episodes on a map share one."""

    def __init__(self, rows: Map, is_slippery: bool, success_rate: float) -> None:
        self.rows = rows
        self.tiles = "".join(rows)
        self.start = self.tiles.index("S")
        self.goal = self.tiles.index("G")
        self.holes = [cell for cell, tile in enumerate(self.tiles) if tile == "H"]
        # transitions[cell][direction] lists the outcomes as (probability, next cell, reward, done).
        self.transitions = GymnasiumFrozenLake(desc=list(rows), is_slippery=is_slippery, success_rate=success_rate).P

    def move(self, cell: int, direction: int, rng: random.Random) -> tuple[int, float]:
        """The cell that a move ends in, and its reward."""
        outcomes = self.transitions[cell][direction]
        [(_, next_cell, reward, _)] = rng.choices(outcomes, weights=[outcome[0] for outcome in outcomes])
        return next_cell, float(reward)

    def route(self, cell: int) -> list[int] | None:
        """The best policy's directions from `cell` if every move turns out well. Without slip, a shortest path."""
        values = self._action_values.max(axis=1)
        values[self.goal] = np.inf
        if values[cell] == 0:
            return None
        directions = []
        while cell != self.goal:  # discounting makes the luckiest outcome worth more than `cell`, so this ends
            directions.append(int(self._action_values[cell].argmax()))
            possible = [next_cell for chance, next_cell, _, _ in self.transitions[cell][directions[-1]] if chance > 0]
            cell = max(possible, key=values.item)
        return directions

    @functools.cached_property
    def _action_values(self) -> np.ndarray:
        """The discounted chance of reaching the goal, as [cell, direction], by value iteration."""
        outcomes = np.array(
            [
                (4 * cell + direction, chance, next_cell, reward)
                for cell, moves in self.transitions.items()
                for direction in range(4)
                for chance, next_cell, reward, _ in moves[direction]
            ]
        )
        moves, chances, next_cells, rewards = outcomes.T
        moves, next_cells = moves.astype(int), next_cells.astype(int)
        values = np.zeros(len(self.tiles))
        while True:
            action_values = np.bincount(moves, chances * (rewards + DISCOUNT * values[next_cells])).reshape(-1, 4)
            previous, values = values, action_values.max(axis=1)
            if np.allclose(values, previous, rtol=1e-6, atol=0):  # relative, as far cells have tiny values
                return action_values


shared_lake = functools.lru_cache(maxsize=512)(Lake)
