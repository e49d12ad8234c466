"""Draws maps in Gymnasium's notation: S start, F ice, H hole, G goal."""

import functools
import random

from ragen.env.base import Mode
from ragen.env.holdout import draw_task
from ragen.seeds import derive_seed

Map = tuple[str, ...]


@functools.lru_cache(maxsize=4096)
def draw_map(size: int, p: float, seed: int, mode: Mode | None) -> Map:
    """The map that `seed` stands for on `mode`'s side of the split."""
    return draw_task(functools.partial(_generate, size, p), map_key, seed, mode)


def map_key(rows: Map) -> str:
    return "/".join(rows)


def _generate(size: int, p: float, seed: int) -> Map:
    """Gymnasium's own generator is no use here, as it always puts the start and the goal in the same corners."""
    rng = random.Random(derive_seed("frozen_lake map", seed))
    while True:
        tiles = ["F" if rng.random() < p else "H" for _ in range(size * size)]
        start, goal = rng.sample(range(size * size), 2)
        tiles[start], tiles[goal] = "S", "G"
        rows = tuple("".join(tiles[first : first + size]) for first in range(0, size * size, size))
        if _reaches_goal(rows, divmod(start, size)):
            return rows


def _reaches_goal(rows: Map, start: tuple[int, int]) -> bool:
    size = len(rows)
    seen, frontier = {start}, [start]
    while frontier:
        row, column = frontier.pop()
        if rows[row][column] == "G":
            return True
        for r, c in (row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1):
            if 0 <= r < size and 0 <= c < size and rows[r][c] != "H" and (r, c) not in seen:
                seen.add((r, c))
                frontier.append((r, c))
    return False
