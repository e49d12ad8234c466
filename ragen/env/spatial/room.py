"""A room, and the rules for moving and looking in it."""

import functools
import random
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ragen.env.spatial.actions import Call
from ragen.env.spatial.geometry import HEADINGS, Bin, Cell, Pose, sight

Size = tuple[int, int]

NAMES = ("bed", "bench", "bike", "chair", "clock", "desk", "fan", "fridge", "lamp", "piano", "shelf", "sofa")
START = "start"
ORIGIN = (0, 0)


class Spot(NamedTuple):
    """Where an agent is, in its own terms: at the start or at an object, and facing which way."""

    place: str = START
    heading: int = 0

    def __str__(self) -> str:
        return f"the {self.place}, facing {HEADINGS[self.heading]}"


class Sighting(NamedTuple):
    bin: Bin
    facing: int
    """In quarter turns clockwise from the viewer's heading."""


View = dict[str, Sighting]


def span(length: int) -> range:
    """The coordinates along a side of a room, whose middle is the start."""
    return range(-(length // 2), (length + 1) // 2)


@functools.cache
def floor(size: Size) -> tuple[Cell, ...]:
    """The cells that can hold an object."""
    return tuple((x, y) for x in span(size[0]) for y in span(size[1]) if (x, y) != ORIGIN)


@dataclass(frozen=True)
class Room:
    size: Size
    objects: dict[str, Pose]

    def scatter(self, names: Iterable[str], rng: random.Random) -> "Room":
        """A copy in which each of `names` stands on a random free cell, facing a random way."""
        objects, cells = dict(self.objects), floor(self.size)
        for name in names:
            taken = {pose.cell for pose in objects.values()}
            while (cell := rng.choice(cells)) in taken:
                pass
            objects[name] = Pose(cell, rng.randrange(4))
        return Room(self.size, objects)

    def pose(self, spot: Spot) -> Pose:
        return Pose(ORIGIN if spot.place == START else self.objects[spot.place].cell, spot.heading)

    def view(self, spot: Spot) -> View:
        viewer = self.pose(spot)
        return {
            name: Sighting(seen, (heading - spot.heading) % 4)
            for name, (cell, heading) in self.objects.items()
            if (seen := sight(viewer, cell))
        }

    def walk(self, spot: Spot, moves: Iterable[Call]) -> Spot | None:
        """Where `moves` lead from `spot`, or None if one jumps to something that is not in view."""
        for verb, argument in moves:
            if verb == "Return":
                spot = Spot()
            elif verb == "Rotate":
                spot = Spot(spot.place, (spot.heading + int(argument) // 90) % 4)
            elif argument in self.view(spot):
                spot = Spot(argument, spot.heading)
            else:
                return None
        return spot
