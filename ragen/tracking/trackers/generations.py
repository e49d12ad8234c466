"""Chooses the validation episodes that trackers show, and writes each as plain text."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from ragen.rollout import Episode, Group
from ragen.tracking.trackers.client import Generation

MAX_CHARS = 20_000
T = TypeVar("T")


def choose_generations(groups: Sequence[Group], count: int) -> list[Generation]:
    """As many tags and tasks as `count` allows. They are the same at each validation, so steps can be compared."""
    tags = dict.fromkeys(group.tag for group in groups)
    episodes = _in_turn(_in_turn(group.episodes for group in groups if group.tag == tag) for tag in tags)
    return [
        Generation(tag=e.tag, seed=e.seed, outcome=str(e.outcome), score=float(e.score), transcript=_transcript(e))
        for e in itertools.islice(episodes, count)
    ]


def _in_turn(lists: Iterable[Iterable[T]]) -> Iterator[T]:
    return (item for row in itertools.zip_longest(*lists) for item in row if item is not None)


def _transcript(episode: Episode) -> str:
    text = "\n".join(_lines(episode)).encode(errors="replace").decode()  # the clients refuse half a surrogate pair
    if len(text) <= MAX_CHARS:
        return text
    return f"{text[: MAX_CHARS // 2]}\n[{len(text) - MAX_CHARS:,} characters left out]\n{text[-MAX_CHARS // 2 :]}"


def _lines(episode: Episode) -> Iterator[str]:
    for number, turn in enumerate(episode.turns, 1):
        yield from (f"[turn {number}]", turn.observation, "[reply]", turn.text)
        for call in turn.tool_calls:
            yield from (f"[tool {call.name}]", call.result or "")
        yield f"[reward {turn.reward:g}]"
    if episode.error:
        yield from ("[error]", episode.error)
