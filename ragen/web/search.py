"""Searches a run's episodes, from the newest step back. Damaged lines are left out, and named in the answer."""

import bisect
import functools
import json
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from ragen.env.base import Mode
from ragen.rollout import END_THINK
from ragen.web.episodes import EpisodeHeader, StepEpisodes, StoredEpisode, header_of, is_flat
from ragen.web.library import NotFound, ServedRun

SECONDS = 0.15
PREVIEW = 160
DAMAGE_NAMED = 3


class EpisodeQuery(BaseModel):
    """The parameters of `/api/episodes`. A search that takes long stops early, and says where to go on."""

    run: str
    mode: Mode = "train"
    step: int | None = None
    tag: str | None = None
    outcome: str | None = None
    seed: int | None = None
    kept: bool | None = None
    player: Literal["learner", "opponent", "any"] | None = None
    """With none, all are listed, unless `outcome` or `kept` asks how the trained player fared."""
    problem: Literal["cut_off", "flat"] | None = None
    min_reward: float | None = None
    max_reward: float | None = None
    text: str | None = None
    """In any of `StoredEpisode.texts`, in any letter case."""
    limit: Annotated[int, Field(ge=1, le=1000)] = 50
    from_step: int | None = None
    from_line: int = 0
    """With `from_step`, where the last answer left off."""

    def matches(self, header: EpisodeHeader) -> bool:
        equal = (
            (self.tag, header.tag),
            (self.outcome, header.outcome),
            (self.seed, header.seed),
            (self.kept, header.kept),
        )
        player = self.player or ("any" if self.outcome is None and self.kept is None else "learner")
        return (
            all(wanted is None or wanted == found for wanted, found in equal)
            and player in ("any", "opponent" if header.is_opponent else "learner")
            and (self.min_reward is None or (header.reward is not None and header.reward >= self.min_reward))
            and (self.max_reward is None or (header.reward is not None and header.reward <= self.max_reward))
        )

    def words(self) -> list[bytes]:
        """Bytes that a matching line's header must contain, so that most lines are skipped without parsing.

        A draw is stored as a failure, but has its word among its metrics.
        """
        values = (value for value in (self.seed, self.outcome, self.tag) if value is not None)
        return [json.dumps(value).encode() for value in values if str(value).isascii()]


def find_episodes(run: ServedRun, query: EpisodeQuery) -> dict[str, Any]:
    """`next` has the keys with which to go on, or is None once every step has been read."""
    deadline, rows, damage = time.monotonic() + SECONDS, list[dict[str, Any]](), list[str]()

    def answer(onward: dict[str, int] | None) -> dict[str, Any]:
        return {"rows": rows, "damaged": len(damage), "damage": damage[:DAMAGE_NAMED], "next": onward}

    for count, step in enumerate(_steps_to_read(run, query)):
        if count and time.monotonic() > deadline:
            return answer({"from_step": step, "from_line": 0})
        batch = StepEpisodes(run, query.mode, step)
        try:
            for line, episode in _matches(batch, query):
                if len(rows) == query.limit:
                    return answer({"from_step": step, "from_line": line})
                if episode is None:
                    damage.append(f"line {line + 1} of {batch.files.episodes}")
                else:
                    rows.append(batch.place(line) | _row(episode))
        except (OSError, NotFound):
            damage.append(f"all of {batch.files.episodes}")
    return answer(None)


def _steps_to_read(run: ServedRun, query: EpisodeQuery) -> Iterator[int]:
    """A long search takes many requests, so those that go on with one do not list the run's files again."""
    if query.from_step is None:
        steps = run.saved_steps(query.mode)
    else:
        steps = _remembered_steps(run, query.mode, _last_change(run.path / "episodes"))
    end = len(steps) if query.from_step is None else bisect.bisect_right(steps, query.from_step)
    return (steps[index] for index in reversed(range(end)) if query.step in (None, steps[index]))


@functools.lru_cache(8)
def _remembered_steps(run: ServedRun, mode: Mode, changed: int) -> list[int]:
    return run.saved_steps(mode)


def _last_change(folder: Path) -> int:
    try:
        return folder.stat().st_mtime_ns
    except OSError:
        return 0


def _matches(batch: StepEpisodes, query: EpisodeQuery) -> Iterator[tuple[int, StoredEpisode | None]]:
    """Each matching line's number and episode. The episode is None where the line is damaged."""
    first = query.from_line if batch.step == query.from_step else 0
    words, text = query.words(), (query.text or "").lower()
    escaped = json.dumps(text)[1:-1].encode() if text.isascii() else b""
    flat = {n for n, group in batch.scored_groups().items() if is_flat(group)} if query.problem == "flat" else None

    def cannot_match(line: bytes, start: bytes) -> bool:
        lacks_cut_off = query.problem == "cut_off" and b'"length"' not in line
        return not all(map(start.__contains__, words)) or lacks_cut_off or bool(escaped and escaped not in line.lower())

    def has_wanted_turns(episode: StoredEpisode) -> bool:
        has_text = not text or any(text in each.lower() for each in episode.texts())
        return has_text and (query.problem != "cut_off" or episode.is_cut_off)

    for number, line in batch.lines():
        start = header_of(line)
        is_whole = start is not line  # half a line may have lost what was sought, so it is always parsed
        if number < first or (is_whole and cannot_match(line, start)):
            continue
        if (header := EpisodeHeader.parse(start)) is None:
            yield number, None
        elif query.matches(header) and (flat is None or header.group in flat):
            episode = StoredEpisode.parse(line)
            if episode is None or has_wanted_turns(episode):
                yield number, episode


def _row(episode: StoredEpisode) -> dict[str, Any]:
    header = episode.model_dump(exclude={"turns", "last_observation", "metrics"})
    return header | {"turns": len(episode.turns), "cut_off": episode.is_cut_off, "preview": _preview(episode)[:PREVIEW]}


def _preview(episode: StoredEpisode) -> str:
    """The error's first line, or an environment's actions, or a task's tools and answer: "search (2), add → 42"."""
    if episode.error:
        return episode.error.partition("\n")[0]
    if not (episode.is_task and episode.turns):
        return " · ".join(", ".join(turn.actions) or turn.reply for turn in episode.turns)
    uses = Counter(str(call.get("name")) for turn in episode.turns for call in turn.tool_calls)
    tools = ", ".join(name if count == 1 else f"{name} ({count})" for name, count in uses.items())
    answer = episode.last_observation or episode.turns[-1].reply.rpartition(END_THINK)[2]
    return " → ".join(filter(None, (tools, answer.strip())))
