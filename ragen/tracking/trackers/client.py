"""The interface that each tracker's client implements, and the data that it is given."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol, TypedDict

from ragen.credentials import redact

GENERATIONS = "val/generations"
MAX_CAUSE_CHARS = 400


RunStatus = Literal["finished", "interrupted", "failed"]


class NoLogin(Exception):
    """Its message says how to log in."""


class Generation(TypedDict):
    """A validation episode, as text for a tracker to show."""

    tag: str
    seed: int
    outcome: str
    score: float
    transcript: str


@dataclass(frozen=True)
class TrackedRun:
    """What a client needs to know to open a run in its tracker."""

    id: str
    """The same at every start of a run, unless the tracker had to begin a new one."""
    project: str
    name: str
    config: dict[str, Any]
    timeout_s: float

    @property
    def answer_timeout_s(self) -> float:
        """How long a server may take. The rest of `timeout_s` is left for doing without it."""
        return self.timeout_s * 2 / 3


class Notify(Protocol):
    def __call__(self, text: str, warning: bool = False) -> None: ...


class TrackerClient(ABC):
    """Logs a run to one tracker. It runs in a separate process, so any method may block or raise."""

    mode_variable: str | None = None
    """For a client that can do without its server, the variable to set to `offline`."""

    def __init__(self, run: TrackedRun, folder: Path, notify: Notify) -> None:
        """`folder` is for the client's files, and `notify` reaches the user."""
        self.run, self.folder, self.notify = run, folder, notify

    @abstractmethod
    def open(self) -> None:
        """Start the tracker's run, or continue it. A missing key is a `NoLogin`."""

    def begin(self, step: int) -> None:
        """Training goes on from the checkpoint of `step`, or from 0. Later steps that were logged will come again."""

    @abstractmethod
    def log(self, step: int, metrics: dict[str, float], generations: list[Generation]) -> None: ...

    def saved(self, step: int, checkpoint: str) -> None:
        """The checkpoint of `step` has been written."""

    def flush(self) -> None:
        """No more messages are waiting, for now."""

    @abstractmethod
    def close(self, status: RunStatus, error: str | None) -> None: ...


def caption(generation: Generation) -> str:
    return "{tag}, seed {seed}: {outcome}, score {score:.3g}".format(**generation)


def cause_of(error: BaseException) -> str:
    """An error as one short line, with no credentials in it."""
    return " ".join(redact(f"{type(error).__name__}: {error}").split())[:MAX_CAUSE_CHARS].rstrip(".")
