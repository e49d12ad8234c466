"""The things that a question can ask about, such as where one object appears from another."""

import itertools
import random
from abc import ABC, abstractmethod

from ragen.env.spatial.actions import Call, turn
from ragen.env.spatial.geometry import DISTANCES, HEADINGS, Pose, sight
from ragen.env.spatial.room import Room, Spot, View, floor
from ragen.env.spatial.scout import Scout

COMPASS = ("north", "north-east", "east", "south-east", "south", "south-west", "west", "north-west")


class Probe(ABC):
    """A random measurement of a room's first objects, its subjects. It stays valid wherever they are moved."""

    n_subjects = 1
    text = ""
    """How the measurement is made, in words."""

    def __init__(self, room: Room, rng: random.Random) -> None:
        names = list(room.objects)
        self.subjects, self.landmarks = names[: self.n_subjects], names[self.n_subjects :]
        self.target = names[0]

    @abstractmethod
    def possible(self, scout: Scout) -> set[str]:
        """Every outcome that fits what the scout can observe. It may hold too many, but never too few."""

    def outcome(self, room: Room) -> str | None:
        """The true outcome, or None if there is none to ask about."""
        outcome, *others = self.possible(Scout(room, Spot(), {}))
        return None if others else outcome


class Direction(Probe):
    """The compass direction and the distance of the target from a landmark."""

    def __init__(self, room: Room, rng: random.Random) -> None:
        super().__init__(room, rng)
        self.landmark = rng.choice(self.landmarks)
        self.text = f"the {self.landmark}"

    def possible(self, scout: Scout) -> set[str]:
        heading, ((bearing, distance), _) = scout.find(self.target, self.landmark)
        point = 2 * heading + {-2: -1, 2: 1}.get(bearing, 0)  # compass points part at 22.5 degrees, as bearings do
        return {f"{COMPASS[point % 8]}, distance {DISTANCES[distance]}"}


class Sweep(Probe):
    """The order in which a full turn at the start brings three objects straight ahead."""

    n_subjects = 3

    def __init__(self, room: Room, rng: random.Random) -> None:
        super().__init__(room, rng)
        self.heading, self.sense = rng.randrange(4), rng.choice((1, -1))
        self.text = f"{'clockwise' if self.sense > 0 else 'counterclockwise'} from {HEADINGS[self.heading]}"

    def possible(self, scout: Scout) -> set[str]:
        by_sector = {}  # four views of five bearings cut the circle into 20 sectors
        for name in self.subjects:
            heading, sighting = scout.find(name)
            by_sector[self.sense * (5 * (heading - self.heading) + sighting.bin.bearing) % 20] = name
        if len(by_sector) < len(self.subjects):
            return set(map(", ".join, itertools.permutations(self.subjects)))
        return {", ".join(name for _, name in sorted(by_sector.items()))}


class Coordinates(Probe):
    """The target's cell."""

    def possible(self, scout: Scout) -> set[str]:
        return set(map(str, scout.region(self.target)))

    def outcome(self, room: Room) -> str:
        return str(room.objects[self.target].cell)


class Viewpoint(Probe):
    """Where the target appears from `pose`."""

    pose: Pose

    def outcome(self, room: Room) -> str | None:
        seen = sight(self.pose, room.objects[self.target].cell)
        return None if seen is None else str(seen)

    def _read(self, view: View) -> set[str]:
        return {str(view[self.target].bin)} if self.target in view else set()


class FromObject(Viewpoint):
    """The viewpoint is a landmark's own cell and heading."""

    def __init__(self, room: Room, rng: random.Random) -> None:
        super().__init__(room, rng)
        self.landmark = rng.choice(self.landmarks)
        self.pose, self.text = room.objects[self.landmark], f"the {self.landmark}"

    def possible(self, scout: Scout) -> set[str]:
        heading, sighting = scout.find(self.landmark)
        return self._read(scout.look(Spot(self.landmark, (heading + sighting.facing) % 4)))


class FromCell(Viewpoint):
    """The viewpoint is any cell. The agent cannot go there, so it has to reason from what it sees at the start."""

    def __init__(self, room: Room, rng: random.Random) -> None:
        super().__init__(room, rng)
        self.pose = Pose(rng.choice(floor(room.size)), rng.randrange(4))
        self.text = f"{self.pose.cell}, facing {HEADINGS[self.pose.heading]}"

    def possible(self, scout: Scout) -> set[str]:
        bins = {sight(self.pose, cell) for cell in scout.region(self.target)}
        return {str(seen) for seen in bins if seen}


class AfterMoves(Viewpoint):
    """The viewpoint is the end of a legal route over one or two landmarks."""

    def __init__(self, room: Room, rng: random.Random) -> None:
        super().__init__(room, rng)
        self.route: list[Call] = []
        spot = Spot()
        for name in rng.sample(self.landmarks, rng.choice((1, 2))):
            cell = room.objects[name].cell
            heading = next(heading for heading in range(4) if sight(room.pose(Spot(spot.place, heading)), cell))
            self.route += [*turn(spot.heading, heading), Call("JumpTo", name)]
            spot = Spot(name, heading)
        self.end = Spot(spot.place, rng.randrange(4))
        self.route += turn(spot.heading, self.end.heading)
        self.pose, self.text = room.pose(self.end), ", ".join(map(str, self.route))

    def possible(self, scout: Scout) -> set[str]:
        return self._read(scout.follow(self.route, self.end))
