"""A room, and how to move and look in it: actions, geometry, the room itself, and a `Scout` that explores it.

An action is `Actions: [Rotate(90), JumpTo(lamp), Observe()]` or `Actions: [Term(B)]`. x grows to the east and y to
the north, and a heading counts quarter turns clockwise from north. The geometry is all integer arithmetic, so no
platform puts a cell in another bin.
"""

import bisect
import functools
import random
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

MAX_LENGTH = 1000

_LABEL = re.compile(r"^actions\s*:\s*")
_CALL = re.compile(r"([a-z]+)\s*\(([^()]*)\)")
_DEGREES = re.compile(r"[+-]?[0-9]{1,4}")


class Call(NamedTuple):
    verb: str
    argument: str = ""

    def __str__(self) -> str:
        return f"{self.verb}({self.argument})"


OBSERVE, RETURN, _UNKNOWN = Call("Observe"), Call("Return"), Call("")


def parse(action: object) -> list[Call] | None:
    """The calls of an action, or None unless they are moves followed by Observe, or a Term alone.

    Letter case is ignored, and the label, the square brackets and quotes round an argument are optional.
    """
    if not isinstance(action, str) or len(action) > MAX_LENGTH:
        return None
    text = _LABEL.sub("", action.strip().lower())
    if text.startswith("[") and text.endswith("]"):
        text = text[1:-1]
    calls = [_call(item.strip()) for item in text.split(",")]
    *moves, last = calls
    explores = last == OBSERVE and all(move.verb in ("JumpTo", "Rotate", "Return") for move in moves)
    return calls if explores or (last.verb == "Term" and not moves) else None


def _call(text: str) -> Call:
    if not (found := _CALL.fullmatch(text)):
        return _UNKNOWN
    match found[1], found[2].strip().strip("'\""):
        case "jumpto", name if name:
            return Call("JumpTo", name)
        case "rotate", degrees if _DEGREES.fullmatch(degrees) and int(degrees) % 90 == 0:
            return Call("Rotate", degrees)
        case "return", "":
            return RETURN
        case "observe", "":
            return OBSERVE
        case "term", answer if answer:
            return Call("Term", answer.upper())
    return _UNKNOWN


def write(calls: Iterable[Call]) -> str:
    return f"Actions: [{', '.join(map(str, calls))}]"


def turn(heading: int, to: int) -> list[Call]:
    """The shortest way from one heading to another."""
    degrees = (0, 90, 180, -90)[(to - heading) % 4]
    return [Call("Rotate", str(degrees))] if degrees else []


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
class SpatialRoom:
    """A rectangular grid with named objects on it, each facing some way. The agent starts in the middle."""

    size: Size
    objects: dict[str, Pose]

    def scatter(self, names: Iterable[str], rng: random.Random) -> "SpatialRoom":
        """A copy in which each of `names` stands on a random free cell, facing a random way."""
        objects, cells = dict(self.objects), floor(self.size)
        for name in names:
            taken = {pose.cell for pose in objects.values()}
            while (cell := rng.choice(cells)) in taken:
                pass
            objects[name] = Pose(cell, rng.randrange(4))
        return SpatialRoom(self.size, objects)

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


class Scout:
    """An explorer that knows only what it has observed. It vets every question, and it is the solver.

    It answers from its notes, and explores where they fall short. `actions` lists the exploring steps that it took.
    """

    def __init__(self, room: SpatialRoom, spot: Spot, notes: Mapping[Spot, View]) -> None:
        self._room, self._spot, self._notes = room, spot, dict(notes)
        self.actions: list[str] = []

    def look(self, spot: Spot) -> View:
        if spot not in self._notes:
            self._explore(self._moves_to(spot))
        return self._notes[spot]

    def follow(self, route: list[Call], end: Spot) -> View:
        """The view from the `end` of a route that begins at the start."""
        if end not in self._notes:
            self._explore(route if self._spot == Spot() else [RETURN, *route])
        return self._notes[end]

    def find(self, name: str, place: str = START) -> tuple[int, Sighting]:
        """Turn clockwise from north at `place` until `name` is in view. Returns that heading, and what is seen."""
        heading = next(heading for heading in range(4) if name in self.look(Spot(place, heading)))
        return heading, self._notes[Spot(place, heading)][name]

    def region(self, name: str) -> list[Cell]:
        """The cells that look, from the start, like the one that `name` is on."""
        heading, sighting = self.find(name)
        return _cells_in(self._room.size, heading, sighting.bin)

    def _moves_to(self, spot: Spot) -> list[Call]:
        if spot.place == self._spot.place:
            return turn(self._spot.heading, spot.heading)
        if spot.place == START:
            return [RETURN, *turn(0, spot.heading)]
        heading, _ = self.find(spot.place)
        return [*self._moves_to(Spot(START, heading)), Call("JumpTo", spot.place), *turn(heading, spot.heading)]

    def _explore(self, moves: list[Call]) -> None:
        spot = self._room.walk(self._spot, moves)
        assert spot is not None
        self._spot, self._notes[spot] = spot, self._room.view(spot)
        self.actions.append(write([*moves, OBSERVE]))


@functools.cache
def _cells_in(size: Size, heading: int, seen: Bin) -> list[Cell]:
    return [cell for cell in floor(size) if sight(Pose(ORIGIN, heading), cell) == seen]
