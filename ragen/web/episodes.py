"""Reads a run's episodes a line at a time, so that a half-written or damaged line costs that episode alone."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, ValidationError, field_serializer, model_validator

from ragen.env.base import Mode
from ragen.errors import DataError
from ragen.rollout import LEARNER
from ragen.settings.schema.task import TASK_TAG
from ragen.tracking.reading import json_object
from ragen.web.library import NotFound, ServedEvaluation, ServedRun, StepFiles

_TURNS = b', "turns": ['


class EpisodeHeader(BaseModel):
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

    @model_validator(mode="after")
    def _without_a_score(self) -> Self:
        """An unscored episode is stored with a reward of 0, which no page should show, rank or average."""
        if self.outcome == "unscored":
            self.reward = self.score = None
        return self

    @model_validator(mode="after")
    def _as_a_draw(self) -> Self:
        """A drawn game is stored as a failure, because it is no success. Pages tell it from a loss."""
        if self.outcome == "failure" and self.seat is not None and self.metrics.get("draw") == 1:
            self.outcome = "draw"
        return self

    @property
    def is_opponent(self) -> bool:
        return self.player not in (None, LEARNER)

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


class StoredMessage(BaseModel):
    role: str
    content: str


class StoredTurn(BaseModel):
    model_config = ConfigDict(extra="allow")

    observation: str
    reply: str
    actions: list[str]
    reward: float | None
    finish_reason: str | None = None
    info: dict[str, Any] = {}
    tool_calls: list[dict[str, Any]] = []
    candidates: list[dict[str, Any]] = []
    notes: list[str] = []
    parent: int | None = None
    messages: list[StoredMessage] = []


class StoredEpisode(EpisodeHeader):
    turns: list[StoredTurn]
    last_observation: str = ""
    images: list[str] = []

    @model_validator(mode="after")
    def _is_a_forest(self) -> Self:
        if any(turn.parent is not None and not 0 <= turn.parent < index for index, turn in enumerate(self.turns)):
            raise ValueError("A turn can only continue an earlier one.")
        return self

    @property
    def is_task(self) -> bool:
        """Whether its turns are the calls of a user's task or agent, and not moves in an environment."""
        return any(turn.messages for turn in self.turns) if self.turns else self.tag == TASK_TAG

    @property
    def is_cut_off(self) -> bool:
        return any(turn.finish_reason == "length" for turn in self.turns)

    def texts(self) -> Iterator[str]:
        """What a search looks in. System prompts and an environment's observations would match every episode."""
        yield self.error or ""
        for turn in self.turns:
            yield turn.reply
            yield from (message.content for message in turn.messages if message.role != "system")
        if self.is_task:
            yield self.last_observation


class StepEpisodes(NamedTuple):
    """The episodes of one step, in training or in validation. Each is known by its line, counted from 0."""

    run: ServedRun
    mode: Mode
    step: int

    @property
    def files(self) -> StepFiles:
        return self.run.step_files(self.mode, self.step)

    @property
    def is_evaluation(self) -> bool:
        return isinstance(self.run, ServedEvaluation)

    @property
    def label(self) -> str:
        return self.run.name if self.is_evaluation else f"{self.run.name} at step {self.step}"

    def file(self) -> Path:
        return self.run.file(self.files.episodes)

    def lines(self) -> Iterator[tuple[int, bytes]]:
        with self.file().open("rb", buffering=2**18) as file:
            yield from enumerate(line for line in file if not line.isspace())

    def headers(self) -> Iterator[tuple[int, EpisodeHeader | None]]:
        return ((number, EpisodeHeader.parse(header_of(line))) for number, line in self.lines())

    def scored_groups(self) -> dict[int, list[EpisodeHeader]]:
        """By group, the trained player's episodes that have a score to compare."""
        groups: dict[int, list[EpisodeHeader]] = {}
        for _, header in self.headers():
            if header and not header.is_opponent and header.outcome != "error" and header.score is not None:
                groups.setdefault(header.group, []).append(header)
        return groups

    def episode(self, wanted: int) -> StoredEpisode:
        if (line := next((line for number, line in self.lines() if number == wanted), None)) is None:
            raise NotFound(f"{self.files.episodes} has no line {wanted + 1}.")
        if (episode := StoredEpisode.parse(line)) is None:
            raise DataError(f"Line {wanted + 1} of {self.files.episodes} is damaged. The others can be read.")
        return episode

    def place(self, line: int) -> dict[str, Any]:
        return {"mode": self.mode, "step": self.step, "line": line}


def differ(one: float, other: float) -> bool:
    """By more than the rounding of a float32."""
    return not math.isclose(one, other, rel_tol=1e-6, abs_tol=1e-7)


def is_flat(group: Sequence[EpisodeHeader]) -> bool:
    """Whether several episodes all scored the same, so that none has an advantage over another."""
    scores = [episode.score or 0.0 for episode in group]
    return len(scores) > 1 and not differ(min(scores), max(scores))


def header_of(line: bytes) -> bytes:
    """The line's JSON without the turns, which are nearly all of it. No text can hold `_TURNS`: it escapes quotes."""
    end = line.find(_TURNS)
    return line[:end] + b"}" if end > 0 and line.endswith((b"}\n", b"}\r\n")) else line
