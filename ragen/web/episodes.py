"""Reads a run's episodes a line at a time. A line that is half-written or damaged is counted, and left out."""

import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, ValidationError, field_serializer

from ragen.env.base import Mode
from ragen.errors import DataError
from ragen.tracking.reading import json_object
from ragen.web.library import NotFound, Run

_TURNS = b', "turns": ['


class Head(BaseModel):
    """An episode without its turns."""

    tag: str
    seed: int
    group: int
    outcome: str | None
    reward: float | None
    score: float | None = None
    penalty: float | None = None
    kept: bool | None = None
    game: int | None = None
    seat: str | None = None
    player: str | None = None
    error: str | None = None
    metrics: dict[str, float | None] = {}

    @field_serializer("seed")
    def _as_text(self, seed: int) -> str:
        """A browser would round a large one."""
        return str(seed)

    @classmethod
    def parse(cls, line: bytes) -> Self | None:
        try:
            return cls.model_validate(json_object(line))
        except ValidationError:
            return None


class StoredTurn(BaseModel):
    model_config = ConfigDict(extra="allow")

    observation: str
    reply: str
    actions: list[str]
    reward: float | None
    info: dict[str, Any] = {}
    tool_calls: list[dict[str, Any]] = []
    candidates: list[dict[str, Any]] = []
    notes: list[str] = []


class StoredEpisode(Head):
    turns: list[StoredTurn]
    last_observation: str = ""


class Batch(NamedTuple):
    """The episodes of one step, in training or in validation. Each is known by its line, counted from 0."""

    run: Run
    mode: Mode
    step: int

    @property
    def stem(self) -> str:
        return f"{self.mode}_step_{self.step}"

    def lines(self) -> Iterator[tuple[int, bytes]]:
        with self.run.file(f"episodes/{self.stem}.jsonl").open("rb", buffering=2**18) as file:
            yield from enumerate(line for line in file if not line.isspace())

    def heads(self) -> Iterator[tuple[int, Head | None]]:
        return ((number, Head.parse(head_of(line))) for number, line in self.lines())

    def episode(self, wanted: int) -> StoredEpisode:
        if (line := next((line for number, line in self.lines() if number == wanted), None)) is None:
            raise NotFound(f"episodes/{self.stem}.jsonl has no line {wanted + 1}.")
        if (episode := StoredEpisode.parse(line)) is None:
            raise DataError(f"Line {wanted + 1} of episodes/{self.stem}.jsonl is damaged. The others can be read.")
        return episode

    def place(self, line: int) -> dict[str, Any]:
        return {"mode": self.mode, "step": self.step, "line": line}


def head_of(line: bytes) -> bytes:
    """The line as an object that ends before the turns, which are nearly all of it. Text has its quotes escaped."""
    end = line.find(_TURNS)
    return line[:end] + b"}" if end > 0 and line.endswith((b"}\n", b"}\r\n")) else line


def saved_steps(run: Run, mode: Mode) -> list[int]:
    try:
        names = os.listdir(run.library.inside(run.path / "episodes"))  # noqa: PTH208 - several times faster
    except (OSError, NotFound):
        return []
    return sorted(int(match[1]) for match in map(re.compile(rf"{mode}_step_(\d+)\.jsonl").fullmatch, names) if match)
