"""Generates multiple-choice questions that exploring always settles, and that nothing else gives a hint to.

A `Probe` is something to ask about, such as where one object appears from another. Each of the ten `KINDS` names a
probe and asks for its outcome, or names an outcome and asks which probe has it.

No choice is made up as a distractor. Each is the truth in a room of its own, where a scout rules out all the others.
Only once the question is written is one of those rooms drawn, so its text says nothing about the answer.
"""

import functools
import itertools
import random
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from ragen.env.base import Mode
from ragen.env.holdout import draw_task
from ragen.env.spatial.room import (
    DISTANCES,
    HEADINGS,
    NAMES,
    Call,
    Pose,
    Scout,
    Size,
    SpatialRoom,
    Spot,
    View,
    floor,
    sight,
    turn,
)
from ragen.seeds import derive_seed

COMPASS = ("north", "north-east", "east", "south-east", "south", "south-west", "west", "north-west")


class Probe(ABC):
    """A random measurement of a room's first objects, its subjects. It stays valid wherever they are moved."""

    n_subjects = 1
    text = ""
    """How the measurement is made, in words."""

    def __init__(self, room: SpatialRoom, rng: random.Random) -> None:
        names = list(room.objects)
        self.subjects, self.landmarks = names[: self.n_subjects], names[self.n_subjects :]
        self.target = names[0]

    @abstractmethod
    def possible(self, scout: Scout) -> set[str]:
        """Every outcome that fits what the scout can observe. It may hold too many, but never too few."""

    def outcome(self, room: SpatialRoom) -> str | None:
        """The true outcome, or None if there is none to ask about."""
        outcome, *others = self.possible(Scout(room, Spot(), {}))
        return None if others else outcome


class Direction(Probe):
    """The compass direction and the distance of the target from a landmark."""

    def __init__(self, room: SpatialRoom, rng: random.Random) -> None:
        super().__init__(room, rng)
        self.landmark = rng.choice(self.landmarks)
        self.text = f"the {self.landmark}"

    def possible(self, scout: Scout) -> set[str]:
        heading, ((bearing, distance), _) = scout.find(self.target, self.landmark)
        point = 2 * heading + {-2: -1, 2: 1}.get(bearing, 0)  # compass points part at 22.5 degrees, as bearings do
        return {f"{COMPASS[point % 8]}, distance {DISTANCES[distance]}"}


class FullTurn(Probe):
    """The order in which a full turn at the start brings three objects straight ahead."""

    n_subjects = 3

    def __init__(self, room: SpatialRoom, rng: random.Random) -> None:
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

    def outcome(self, room: SpatialRoom) -> str:
        return str(room.objects[self.target].cell)


class Viewpoint(Probe):
    """Where the target appears from `pose`."""

    pose: Pose

    def outcome(self, room: SpatialRoom) -> str | None:
        seen = sight(self.pose, room.objects[self.target].cell)
        return None if seen is None else str(seen)

    def _read(self, view: View) -> set[str]:
        return {str(view[self.target].bin)} if self.target in view else set()


class FromObject(Viewpoint):
    """The viewpoint is a landmark's own cell and heading."""

    def __init__(self, room: SpatialRoom, rng: random.Random) -> None:
        super().__init__(room, rng)
        self.landmark = rng.choice(self.landmarks)
        self.pose, self.text = room.objects[self.landmark], f"the {self.landmark}"

    def possible(self, scout: Scout) -> set[str]:
        heading, sighting = scout.find(self.landmark)
        return self._read(scout.look(Spot(self.landmark, (heading + sighting.facing) % 4)))


class FromCell(Viewpoint):
    """The viewpoint is any cell. The agent cannot go there, so it has to reason from what it sees at the start."""

    def __init__(self, room: SpatialRoom, rng: random.Random) -> None:
        super().__init__(room, rng)
        self.pose = Pose(rng.choice(floor(room.size)), rng.randrange(4))
        self.text = f"{self.pose.cell}, facing {HEADINGS[self.pose.heading]}"

    def possible(self, scout: Scout) -> set[str]:
        bins = {sight(self.pose, cell) for cell in scout.region(self.target)}
        return {str(seen) for seen in bins if seen}


class AfterMoves(Viewpoint):
    """The viewpoint is the end of a legal route over one or two landmarks."""

    def __init__(self, room: SpatialRoom, rng: random.Random) -> None:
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


class QuestionKind(NamedTuple):
    probe: type[Probe]
    steps: int
    """The most exploring steps that the scout needs."""
    question: str

    @property
    def is_backward(self) -> bool:
        return "{outcome}" in self.question


_SWEEP = "At the start you make one full turn, noting each object when it is exactly ahead (which may be at once)."
_ROUTE = "You set out from the start, facing north."

KINDS = {
    "dir": QuestionKind(Direction, 8, "Where is the {subjects} from {probe}, to the nearest of eight compass points?"),
    "rot": QuestionKind(FullTurn, 4, _SWEEP + " Turning {probe}, in what order do you note these: {subjects}?"),
    "rot_dual": QuestionKind(FullTurn, 4, _SWEEP + " Which turn puts these in the order {outcome}?"),
    "pov": QuestionKind(FromObject, 5, "From {probe}, facing as it does, where would you see the {subjects}?"),
    "bwd_pov": QuestionKind(
        FromObject, 8, "From which object, facing as it does, would you see the {subjects} ({outcome})?"
    ),
    "e2a": QuestionKind(Coordinates, 4, "At which (x, y) is the {subjects}?"),
    "fwd_loc": QuestionKind(FromCell, 4, "From {probe}, where would you see the {subjects}?"),
    "bwd_loc": QuestionKind(FromCell, 4, "From where would you see the {subjects} ({outcome})?"),
    "fwd_fov": QuestionKind(AfterMoves, 1, _ROUTE + " After {probe}, where do you see the {subjects}?"),
    "bwd_nav": QuestionKind(AfterMoves, 4, _ROUTE + " After which moves do you see the {subjects} ({outcome})?"),
}


LETTERS = "ABCD"
DRAWS_PER_LAYOUT = 200
"""Some layouts allow too few choices, as when a landmark faces a wall."""


class Choice(NamedTuple):
    """The claim that `probe` has `outcome`, and a room where it does."""

    probe: Probe
    outcome: str
    room: SpatialRoom

    def fits(self, scout: Scout) -> bool:
        return self.outcome in self.probe.possible(scout)

    def rules_out(self, other: "Choice") -> bool:
        return not other.fits(Scout(self.room, Spot(), {}))


@dataclass(frozen=True)
class SpatialTask:
    kind: str
    question: str
    """With its choices."""
    choices: dict[str, Choice]
    answer: str

    @property
    def room(self) -> SpatialRoom:
        return self.choices[self.answer].room

    def key(self) -> str:
        """The layout alone, so that no other names or question bring a validation room into training."""
        return str(sorted(map(tuple, self.room.objects.values())))


@functools.lru_cache(maxsize=4096)
def draw(size: Size, n_objects: int, kinds: tuple[str, ...], seed: int, mode: Mode | None) -> SpatialTask:
    """The task that `seed` stands for on `mode`'s side of the split."""
    return draw_task(functools.partial(_generate, size, n_objects, kinds), SpatialTask.key, seed, mode)


def _generate(size: Size, n_objects: int, kinds: tuple[str, ...], seed: int) -> SpatialTask:
    rng = random.Random(derive_seed("spatial", seed))
    name = rng.choice(kinds)
    kind, found = KINDS[name], None
    while found is None:
        found = _find_choices(kind, SpatialRoom(size, {}).scatter(rng.sample(NAMES, n_objects), rng), rng)
    choices = dict(zip(LETTERS, found, strict=False))
    lines = [f"{letter}. {c.probe.text if kind.is_backward else c.outcome}" for letter, c in choices.items()]
    return SpatialTask(name, "\n".join([_ask(kind, found[0]), *lines]), choices, answer=rng.choice(list(choices)))


def _find_choices(kind: QuestionKind, layout: SpatialRoom, rng: random.Random) -> list[Choice] | None:
    """Move the subjects about, until enough rooms answer one question in ways that exploring tells apart."""
    probe = kind.probe(layout, rng)
    choices_are_objects = kind.is_backward and kind.probe is FromObject
    wanted = min(len(LETTERS), len(probe.landmarks)) if choices_are_objects else len(LETTERS)
    by_question: dict[str, list[Choice]] = {}
    for _ in range(DRAWS_PER_LAYOUT):
        if kind.is_backward:
            probe = kind.probe(layout, rng)
        room = layout.scatter(probe.subjects, rng)
        if (outcome := probe.outcome(room)) is None:
            continue
        new = Choice(probe, outcome, room)
        choices = by_question.setdefault(_ask(kind, new), [])
        if all(new.rules_out(old) and old.rules_out(new) for old in choices):
            choices.append(new)
            if len(choices) == wanted:
                return choices
    return None


def _ask(kind: QuestionKind, choice: Choice) -> str:
    subjects = ", ".join(sorted(choice.probe.subjects))
    return kind.question.format(subjects=subjects, probe=choice.probe.text, outcome=choice.outcome)
