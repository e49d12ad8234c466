"""An explorer that knows only what it has observed. It vets every question, and it is the solver."""

import functools
from collections.abc import Mapping

from ragen.env.spatial.actions import OBSERVE, RETURN, Call, turn, write
from ragen.env.spatial.geometry import Bin, Cell, Pose, sight
from ragen.env.spatial.room import ORIGIN, START, Room, Sighting, Size, Spot, View, floor


class Scout:
    """Answers from its notes, and explores where they fall short. `actions` is what that took."""

    def __init__(self, room: Room, spot: Spot, notes: Mapping[Spot, View]) -> None:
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
