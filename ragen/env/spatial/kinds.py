"""The ten kinds of question. Each names a probe and asks for its outcome, or names an outcome and asks which probe."""

from typing import NamedTuple

from ragen.env.spatial.probes import AfterMoves, Coordinates, Direction, FromCell, FromObject, Probe, Sweep


class Kind(NamedTuple):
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
    "dir": Kind(Direction, 8, "Where is the {subjects} from {probe}, to the nearest of eight compass points?"),
    "rot": Kind(Sweep, 4, _SWEEP + " Turning {probe}, in what order do you note these: {subjects}?"),
    "rot_dual": Kind(Sweep, 4, _SWEEP + " Which turn puts these in the order {outcome}?"),
    "pov": Kind(FromObject, 5, "From {probe}, facing as it does, where would you see the {subjects}?"),
    "bwd_pov": Kind(FromObject, 8, "From which object, facing as it does, would you see the {subjects} ({outcome})?"),
    "e2a": Kind(Coordinates, 4, "At which (x, y) is the {subjects}?"),
    "fwd_loc": Kind(FromCell, 4, "From {probe}, where would you see the {subjects}?"),
    "bwd_loc": Kind(FromCell, 4, "From where would you see the {subjects} ({outcome})?"),
    "fwd_fov": Kind(AfterMoves, 1, _ROUTE + " After {probe}, where do you see the {subjects}?"),
    "bwd_nav": Kind(AfterMoves, 4, _ROUTE + " After which moves do you see the {subjects} ({outcome})?"),
}
