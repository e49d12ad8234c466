"""What can be seen from where. It is all integer arithmetic, so no platform puts a cell in another bin.

x grows to the east and y to the north. A heading counts quarter turns clockwise from north.
"""

import bisect
from typing import NamedTuple

Cell = tuple[int, int]

HEADINGS = ("north", "east", "south", "west")
FACINGS = ("forward", "right", "backward", "left")
BEARINGS = {-2: "left", -1: "slightly left", 0: "ahead", 1: "slightly right", 2: "right"}
DISTANCES = ("0-2", "2-4", "4-8", "8-16", "16-32", "over 32")
_SQUARED_EDGES = (2**2, 4**2, 8**2, 16**2, 32**2)


class Pose(NamedTuple):
    cell: Cell
    heading: int


class Bin(NamedTuple):
    """All that a viewer learns of where something is."""

    bearing: int
    distance: int

    def __str__(self) -> str:
        return f"{BEARINGS[self.bearing]}, distance {DISTANCES[self.distance]}"


def sight(viewer: Pose, cell: Cell) -> Bin | None:
    """Where `cell` appears, or None if it is the viewer's own or more than 45 degrees to a side.

    >>> str(sight(Pose((0, 0), heading=1), (5, 2)))
    'slightly left, distance 4-8'
    """
    right, ahead = cell[0] - viewer.cell[0], cell[1] - viewer.cell[1]
    for _ in range(viewer.heading):
        right, ahead = -ahead, right
    if ahead <= 0 or abs(right) > ahead:
        return None
    is_slight = (abs(right) + ahead) ** 2 < 2 * ahead**2  # tan 22.5 degrees is sqrt(2) - 1, so no cell is on the edge
    side = (right > 0) - (right < 0)
    return Bin(side if is_slight else 2 * side, bisect.bisect_left(_SQUARED_EDGES, right**2 + ahead**2))
