"""Finds a solution with the fewest moves, by A* over pushes: one edge is a walk to a box and a push."""

import functools
import heapq
import logging
import math
from collections.abc import Iterator
from itertools import permutations
from operator import getitem

from ragen.env.sokoban.board import SokobanBoard, offsets

log = logging.getLogger(__name__)

MAX_POSITIONS = 1_000_000
MAX_BOXES_TO_PAIR = 4

Moves = tuple[int, ...]
Boxes = frozenset[int]


def shortest_solution(board: SokobanBoard, max_moves: int, max_positions: int = MAX_POSITIONS) -> list[int] | None:
    """The action ids of a shortest solution, or None if `max_moves` are not enough for any.

    A search that outgrows `max_positions` also returns None, and logs a warning that it gave up.
    """
    room = _RoomAnalysis(board)
    pushes_needed = functools.cache(room.pushes_needed)
    fewest_moves = {(board.player, board.boxes): 0}
    frontier: list[tuple[float, Moves, int, Boxes]] = [(0, (), board.player, board.boxes)]
    while frontier:
        _, moves, player, boxes = heapq.heappop(frontier)
        if boxes == board.targets:
            return list(moves)
        if len(moves) > fewest_moves[player, boxes]:
            continue
        if len(fewest_moves) > max_positions:
            log.warning("The Sokoban solver gave up after %d positions. The level may be solvable.", max_positions)
            return None
        for more_moves, next_player, next_boxes in room.pushes(player, boxes):
            length = len(moves) + len(more_moves)
            estimate = length + pushes_needed(next_boxes)
            if estimate <= max_moves and length < fewest_moves.get((next_player, next_boxes), math.inf):
                fewest_moves[next_player, next_boxes] = length
                heapq.heappush(frontier, (estimate, moves + more_moves, next_player, next_boxes))
    return None


class _RoomAnalysis:
    """What the walls and targets imply, wherever the boxes are."""

    def __init__(self, board: SokobanBoard) -> None:
        self.floor, self.targets, self.width = board.floor, board.targets, board.width
        self.offsets = offsets(board.width)
        self.distances = [self._pushes_to(target) for target in board.targets]
        # From any other cell, such as a corner, a box can never reach a target.
        self.live_cells = set().union(*self.distances)

    def pushes_needed(self, boxes: Boxes) -> float:
        """A lower bound: the cheapest pairing of boxes with targets, as if no box were in another's way."""
        table = [[distance.get(box, math.inf) for box in boxes] for distance in self.distances]
        if len(boxes) <= MAX_BOXES_TO_PAIR:
            return min(sum(map(getitem, table, order)) for order in permutations(range(len(boxes))))
        # There are too many pairings to try, so let boxes share a target, or targets a box.
        return max(sum(map(min, table)), sum(map(min, zip(*table, strict=True))))

    def pushes(self, player: int, boxes: Boxes) -> Iterator[tuple[Moves, int, Boxes]]:
        """Each push that is not plainly fatal: the fewest moves that make it, then the player and boxes after it."""
        walks: dict[int, Moves] = {player: ()}
        queue = [player]
        for cell in queue:
            for action, offset in self.offsets.items():
                ahead = cell + offset
                if ahead in boxes:
                    beyond = ahead + offset
                    if beyond in self.live_cells and beyond not in boxes:
                        pushed = boxes - {ahead} | {beyond}
                        if not self._is_jammed(beyond, pushed):
                            yield (*walks[cell], action), ahead, pushed
                elif ahead in self.floor and ahead not in walks:
                    walks[ahead] = (*walks[cell], action)
                    queue.append(ahead)

    def _is_jammed(self, box: int, boxes: Boxes) -> bool:
        """Whether `box` completes a 2 x 2 block of boxes and walls, which never moves again, with a box off target."""
        for vertical in (-self.width, self.width):
            for sideways in (-1, 1):
                block = self.floor & {box, box + sideways, box + vertical, box + vertical + sideways}
                if block <= boxes and not block <= self.targets:
                    return True
        return False

    def _pushes_to(self, target: int) -> dict[int, int]:
        """How many pushes bring a lone box to `target`, from each cell where that can be done."""
        distance = {target: 0}
        queue = [target]
        for cell in queue:
            for offset in self.offsets.values():
                box, pusher = cell + offset, cell + 2 * offset
                if box in self.floor and pusher in self.floor and box not in distance:
                    distance[box] = distance[cell] + 1
                    queue.append(box)
        return distance
