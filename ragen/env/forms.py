"""Forms: the shape of a reply that is more than one action, for the prompt and for constrained decoding."""

import random
from dataclasses import dataclass


@dataclass(frozen=True)
class FreeText:
    """Any text, then `until`, which is forced after `max_tokens` or when the reply runs out of room."""

    until: str
    max_tokens: int | None = None


@dataclass(frozen=True)
class OneOf:
    """Exactly one of these texts."""

    options: tuple[str, ...]


@dataclass(frozen=True)
class Lines:
    """One line from each of `count` different slots, in the slots' order. Each line ends with a line break."""

    slots: tuple[tuple[str, ...], ...]
    count: int


@dataclass(frozen=True)
class Repeat:
    """`parts` from `least` to `most` times. They, and what follows them, must not open with free text."""

    parts: tuple["Part", ...]
    most: int
    least: int = 0


Part = str | FreeText | OneOf | Lines | Repeat
"""A string stands for itself."""


@dataclass(frozen=True)
class Form:
    """
    >>> form = Form(("<bid>\\n", Lines((("red 1", "red 2"), ("blue 1",)), count=2), "</bid>"), "<bid>...</bid>")
    >>> form.sample(random.Random(1))
    '<bid>\\nred 2\\nblue 1\\n</bid>'
    """

    parts: tuple[Part, ...]
    """The last is the string that ends the reply."""
    example: str
    """Fills `{format}` in the prompt."""

    def __post_init__(self) -> None:
        if not (self.parts and isinstance(self.parts[-1], str) and self.parts[-1]):
            raise ValueError("A form must end with a string, such as a closing tag, at which sampling can stop.")

    @property
    def closing(self) -> str:
        return str(self.parts[-1])

    def sample(self, rng: random.Random) -> str:
        """A random reply in this form, with no free text."""
        return "".join(_sample(part, rng) for part in self.parts)


def _sample(part: Part, rng: random.Random) -> str:
    match part:
        case FreeText():
            return part.until
        case OneOf():
            return rng.choice(part.options)
        case Lines():
            chosen = sorted(rng.sample(range(len(part.slots)), part.count))
            return "".join(rng.choice(part.slots[slot]) + "\n" for slot in chosen)
        case Repeat():
            return "".join(_sample(inner, rng) for inner in part.parts * rng.randint(part.least, part.most))
    return part
