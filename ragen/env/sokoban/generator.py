"""Makes levels by playing backwards from the solved position, so every level has a solution.

The constants are those of the original RAGEN's levels. Changing one changes what a success rate means.
"""

import functools
import random
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from ragen.env.sokoban.board import SokobanBoard, offsets
from ragen.errors import ConfigError
from ragen.seeds import derive_seed

HEADINGS = ((-1, 0), (1, 0), (0, -1), (0, 1))
BRUSHES = (
    ((0, -1), (0, 0), (0, 1)),
    ((-1, 0), (0, 0), (1, 0)),
    ((0, -1), (0, 0), (1, 0)),
    ((0, 1), (0, 0), (1, 0)),
    ((0, -1), (0, 0), (1, -1), (1, 0)),
)
"""The shapes that carve floor, as (row, column) around the walker: two bars, two corners and a square."""
CARVING_STEPS_PER_SIDE_CELL = 1.7
TURN_CHANCE = 0.35
MAX_POSITIONS_PER_ROOM = 300_000

# Settings that yield no level end in an error at the first of these limits.
MAX_ROOMS = 20_000
MAX_POSITIONS = 3_000_000


class _Position(NamedTuple):
    player: int
    boxes: tuple[int, ...]
    """Box i started on target i."""
    last_pulled: int | None = None
    box_changes: int = 0
    moves: int = 0


@functools.lru_cache(maxsize=4096)
def generate_level(height: int, width: int, num_boxes: int, search_depth: int, seed: int) -> SokobanBoard:
    """The level for `seed`. It is cached because every episode of a group asks for the same one."""
    rng = random.Random(derive_seed("sokoban", seed))
    positions_left = MAX_POSITIONS
    for _ in range(MAX_ROOMS):
        floor = _carve_floor(height, width, rng)
        if len(floor) <= 2 * num_boxes:
            continue
        player, *targets = rng.sample(sorted(floor), num_boxes + 1)
        if not all(_can_be_pushed_onto(target, floor, width) for target in targets):
            continue
        solved = _Position(player, tuple(targets))
        # The depth counts the solved position and the one at which the search turns back.
        positions = list(islice(_play_backwards(solved, floor, width, search_depth - 2), MAX_POSITIONS_PER_ROOM))
        start = max(positions, key=lambda position: _difficulty(position, targets, width))
        if _difficulty(start, targets, width) > 0:
            board = SokobanBoard(height, width, floor, frozenset(targets), frozenset(start.boxes), start.player)
            # Backward play tends to leave the player beside a box, and often one push from winning.
            stroll_chance = 0.8 if _displacement(start, targets, width) == 1 else 0.5
            return _stroll(board, rng) if rng.random() < stroll_chance else board
        positions_left -= len(positions)
        if positions_left <= 0:
            break
    raise ConfigError(
        f"env_config.num_boxes is {num_boxes}, but no {height} x {width} level with that many was found at "
        f"search_depth {search_depth}. Lower num_boxes, or raise dim_x, dim_y or search_depth."
    )


def _carve_floor(height: int, width: int, rng: random.Random) -> frozenset[int]:
    """The cells that a random walk inside the outer wall brushes over."""
    row, column = rng.randint(1, height - 2), rng.randint(1, width - 2)
    down, right = rng.choice(HEADINGS)
    brushed = set()
    for _ in range(int(CARVING_STEPS_PER_SIDE_CELL * (height + width))):
        if rng.random() < TURN_CHANCE:
            down, right = rng.choice(HEADINGS)
        row = min(max(row + down, 1), height - 2)
        column = min(max(column + right, 1), width - 2)
        brushed.update([(row + r, column + c) for r, c in rng.choice(BRUSHES)])
    return frozenset(r * width + c for r, c in brushed if 0 < r < height - 1 and 0 < c < width - 1)


def _can_be_pushed_onto(cell: int, floor: frozenset[int], width: int) -> bool:
    return any(cell + offset in floor and cell + 2 * offset in floor for offset in offsets(width).values())


def _play_backwards(start: _Position, floor: frozenset[int], width: int, max_moves: int) -> Iterator[_Position]:
    """Each position, depth first, that the player reaches by walking and pulling along any box just behind."""
    steps = list(offsets(width).values())[::-1]  # the stack returns them in action order
    seen = set()
    stack = [start]
    while stack:
        position = stack.pop()
        player, boxes, last_pulled, box_changes, moves = position
        key = (player, *sorted(boxes))
        if key in seen:
            continue
        seen.add(key)
        yield position
        if moves == max_moves:
            continue
        for offset in steps:
            ahead, behind = player + offset, player - offset
            if ahead not in floor or ahead in boxes:
                continue
            if behind in boxes:
                pulled = boxes.index(behind)
                moved = (*boxes[:pulled], player, *boxes[pulled + 1 :])
                stack.append(_Position(ahead, moved, pulled, box_changes + (pulled != last_pulled), moves + 1))
            else:
                stack.append(_Position(ahead, boxes, last_pulled, box_changes, moves + 1))


def _difficulty(position: _Position, targets: list[int], width: int) -> int:
    """High when boxes are far from their targets and must be pushed in turns. Zero when a target is covered."""
    if position.player in targets or any(box in targets for box in position.boxes):
        return 0
    return position.box_changes * _displacement(position, targets, width)


def _displacement(position: _Position, targets: list[int], width: int) -> int:
    """The Manhattan distance from each box to its own target, summed."""
    pairs = zip(position.boxes, targets, strict=True)
    return sum(abs(box // width - target // width) + abs(box % width - target % width) for box, target in pairs)


def _stroll(board: SokobanBoard, rng: random.Random) -> SokobanBoard:
    """The board after the player walks one to three cells, pushing nothing and never turning back."""
    open_cells = board.floor - board.boxes
    path = [board.player]
    for _ in range(3):
        neighbours = (path[-1] + offset for offset in offsets(board.width).values())
        choices = [cell for cell in neighbours if cell in open_cells and cell not in path]
        if not choices:
            break
        path.append(rng.choice(choices))
        if rng.random() < 0.5:
            break
    return board._replace(player=path[-1])
