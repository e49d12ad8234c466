"""Generates questions that exploring always settles, and that nothing else gives a hint to.

No choice is made up as a distractor. Each is the truth in a room of its own, where a scout rules out all the others.
Only once the question is written is one of those rooms drawn, so its text says nothing about the answer.
"""

import functools
import random
from dataclasses import dataclass
from typing import NamedTuple

from ragen.env.base import Mode
from ragen.env.holdout import draw_task
from ragen.env.spatial.kinds import KINDS, Kind
from ragen.env.spatial.probes import FromObject, Probe
from ragen.env.spatial.room import NAMES, Room, Size, Spot
from ragen.env.spatial.scout import Scout
from ragen.seeds import derive_seed

LETTERS = "ABCD"
DRAWS_PER_LAYOUT = 200
"""Some layouts allow too few choices, as when a landmark faces a wall."""


class Choice(NamedTuple):
    """The claim that `probe` has `outcome`, and a room where it does."""

    probe: Probe
    outcome: str
    room: Room

    def fits(self, scout: Scout) -> bool:
        return self.outcome in self.probe.possible(scout)

    def rules_out(self, other: "Choice") -> bool:
        return not other.fits(Scout(self.room, Spot(), {}))


@dataclass(frozen=True)
class Task:
    kind: str
    question: str
    """With its choices."""
    choices: dict[str, Choice]
    answer: str

    @property
    def room(self) -> Room:
        return self.choices[self.answer].room

    def key(self) -> str:
        """The layout alone, so that no other names or question bring a validation room into training."""
        return str(sorted(map(tuple, self.room.objects.values())))


@functools.lru_cache(maxsize=4096)
def draw(size: Size, n_objects: int, kinds: tuple[str, ...], seed: int, mode: Mode | None) -> Task:
    """The task that `seed` stands for on `mode`'s side of the split."""
    return draw_task(functools.partial(_generate, size, n_objects, kinds), Task.key, seed, mode)


def _generate(size: Size, n_objects: int, kinds: tuple[str, ...], seed: int) -> Task:
    rng = random.Random(derive_seed("spatial", seed))
    name = rng.choice(kinds)
    kind, found = KINDS[name], None
    while found is None:
        found = _find_choices(kind, Room(size, {}).scatter(rng.sample(NAMES, n_objects), rng), rng)
    choices = dict(zip(LETTERS, found, strict=False))
    lines = [f"{letter}. {c.probe.text if kind.is_backward else c.outcome}" for letter, c in choices.items()]
    return Task(name, "\n".join([_ask(kind, found[0]), *lines]), choices, answer=rng.choice(list(choices)))


def _find_choices(kind: Kind, layout: Room, rng: random.Random) -> list[Choice] | None:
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


def _ask(kind: Kind, choice: Choice) -> str:
    subjects = ", ".join(sorted(choice.probe.subjects))
    return kind.question.format(subjects=subjects, probe=choice.probe.text, outcome=choice.outcome)
