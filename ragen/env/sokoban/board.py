"""A Sokoban position, the rule for moving in it, and its standard notation."""

from enum import IntEnum
from typing import NamedTuple


class Tile(IntEnum):
    """What a cell shows. The values are the keys of `grid_lookup`."""

    WALL = 0
    FLOOR = 1
    TARGET = 2
    BOX_ON_TARGET = 3
    BOX = 4
    PLAYER = 5
    PLAYER_ON_TARGET = 6


NOTATION = "# .*$@+"
"""The symbol of each tile in level files."""


def offsets(width: int) -> dict[int, int]:
    """What each action id adds to a cell: up, down, left, right."""
    return {1: -width, 2: width, 3: -1, 4: 1}


class SokobanBoard(NamedTuple):
    """An immutable position, which environments can therefore share.

    A cell is the number `row * width + column`. The border is always wall, so no move wraps around a row.
    """

    height: int
    width: int
    floor: frozenset[int]
    """Every cell that is not wall, whatever stands on it."""
    targets: frozenset[int]
    boxes: frozenset[int]
    player: int

    @classmethod
    def from_text(cls, text: str) -> "SokobanBoard":
        """The board that a walled rectangle in standard notation shows."""
        rows = text.split("\n")

        def cells(symbols: str) -> frozenset[int]:
            return frozenset(cell for cell, symbol in enumerate("".join(rows)) if symbol in symbols)

        (player,) = cells("@+")
        return cls(len(rows), len(rows[0]), cells(" .*$@+"), cells(".*+"), cells("$*"), player)

    def to_text(self) -> str:
        """The board in standard notation."""
        return "\n".join("".join(NOTATION[tile] for tile in row) for row in self.tiles())

    def tiles(self) -> list[list[Tile]]:
        return [[self._tile(row * self.width + column) for column in range(self.width)] for row in range(self.height)]

    @property
    def boxes_placed(self) -> int:
        return len(self.boxes & self.targets)

    @property
    def solved(self) -> bool:
        return self.boxes == self.targets

    def move(self, action: int) -> "SokobanBoard":
        """The board after the player walks or pushes. A blocked move changes nothing."""
        offset = offsets(self.width)[action]
        ahead, beyond = self.player + offset, self.player + 2 * offset
        if self._is_free(ahead):
            return self._replace(player=ahead)
        if ahead in self.boxes and self._is_free(beyond):
            return self._replace(player=ahead, boxes=self.boxes - {ahead} | {beyond})
        return self

    def _is_free(self, cell: int) -> bool:
        return cell in self.floor and cell not in self.boxes

    def _tile(self, cell: int) -> Tile:
        on_target = cell in self.targets
        if cell == self.player:
            return Tile.PLAYER_ON_TARGET if on_target else Tile.PLAYER
        if cell in self.boxes:
            return Tile.BOX_ON_TARGET if on_target else Tile.BOX
        if cell in self.floor:
            return Tile.TARGET if on_target else Tile.FLOOR
        return Tile.WALL
