"""Finds episodes, from the newest step back. A search stops early and says where, so that no answer is slow."""

import bisect
import functools
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from ragen.env.base import Mode
from ragen.web.episodes import Batch, Head, StoredEpisode, head_of, saved_steps
from ragen.web.library import NotFound, Run

SECONDS = 0.15
PREVIEW = 160


class Search(BaseModel):
    run: str
    mode: Mode = "train"
    step: int | None = None
    tag: str | None = None
    outcome: str | None = None
    seed: int | None = None
    kept: bool | None = None
    min_reward: float | None = None
    max_reward: float | None = None
    text: str | None = None
    """In a reply, in any letter case."""
    limit: Annotated[int, Field(ge=1, le=1000)] = 50
    from_step: int | None = None
    from_line: int = 0
    """With `from_step`, where the last answer left off."""

    def admits(self, head: Head) -> bool:
        equal = ((self.tag, head.tag), (self.outcome, head.outcome), (self.seed, head.seed), (self.kept, head.kept))
        return (
            all(wanted is None or wanted == found for wanted, found in equal)
            and (self.min_reward is None or (head.reward is not None and head.reward >= self.min_reward))
            and (self.max_reward is None or (head.reward is not None and head.reward <= self.max_reward))
        )

    def words(self) -> list[bytes]:
        """What the head of a match must hold, so that most lines need no parsing."""
        values = (value for value in (self.seed, self.outcome, self.tag) if value is not None)
        return [json.dumps(value).encode() for value in values if str(value).isascii()]


def find_episodes(run: Run, search: Search) -> dict[str, Any]:
    """`next` has the keys with which to go on, or is None once every step has been read."""
    deadline, rows, damaged = time.monotonic() + SECONDS, list[dict[str, Any]](), 0
    for count, step in enumerate(_steps_to_read(run, search)):
        if count and time.monotonic() > deadline:
            return {"rows": rows, "damaged": damaged, "next": {"from_step": step, "from_line": 0}}
        batch = Batch(run, search.mode, step)
        for line, episode in _matches(batch, search):
            if len(rows) == search.limit:
                return {"rows": rows, "damaged": damaged, "next": {"from_step": step, "from_line": line}}
            if episode is None:
                damaged += 1
            else:
                rows.append(batch.place(line) | _row(episode))
    return {"rows": rows, "damaged": damaged, "next": None}


def _steps_to_read(run: Run, search: Search) -> Iterator[int]:
    """A long search takes many requests, so those that go on with one do not list the run's files again."""
    if search.from_step is None:
        steps = saved_steps(run, search.mode)
    else:
        steps = _remembered_steps(run, search.mode, _last_change(run.path / "episodes"))
    end = len(steps) if search.from_step is None else bisect.bisect_right(steps, search.from_step)
    return (steps[index] for index in reversed(range(end)) if search.step in (None, steps[index]))


@functools.lru_cache(8)
def _remembered_steps(run: Run, mode: Mode, changed: int) -> list[int]:
    return saved_steps(run, mode)


def _last_change(folder: Path) -> int:
    try:
        return folder.stat().st_mtime_ns
    except OSError:
        return 0


def _matches(batch: Batch, search: Search) -> Iterator[tuple[int, StoredEpisode | None]]:
    """None stands for what cannot be read."""
    first = search.from_line if batch.step == search.from_step else 0
    words, text = search.words(), (search.text or "").lower()
    escaped = json.dumps(text)[1:-1].encode() if text.isascii() else b""
    try:
        for number, line in batch.lines():
            start = head_of(line)
            if number < first or not all(map(start.__contains__, words)) or (escaped and escaped not in line.lower()):
                continue
            if (head := Head.parse(start)) is None or search.admits(head):
                episode = StoredEpisode.parse(line)
                if episode is None or not text or any(text in turn.reply.lower() for turn in episode.turns):
                    yield number, episode
    except (OSError, NotFound):
        yield 0, None


def _row(episode: StoredEpisode) -> dict[str, Any]:
    said = (", ".join(turn.actions) or turn.reply for turn in episode.turns)
    preview = episode.error or " · ".join(said)
    head = episode.model_dump(exclude={"turns", "last_observation", "metrics"})
    return head | {"turns": len(episode.turns), "preview": preview[:PREVIEW]}
