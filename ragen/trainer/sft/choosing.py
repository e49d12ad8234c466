"""Which stored episodes are worth imitating."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Protocol, TypeVar

from ragen.errors import DataError
from ragen.settings.schema.algorithm import SftConfig


class _Scored(Protocol):
    @property
    def score(self) -> float: ...


Item = TypeVar("Item", bound=_Scored)


def is_good(score: float, succeeded: bool, config: SftConfig) -> bool:
    return succeeded if config.min_score is None else score >= config.min_score


def best_of(
    tasks: Iterable[Iterable[Item]], length: Callable[[Item], int], config: SftConfig, path: Path
) -> list[Item]:
    """Of each task's good episodes, the highest scores, and among equals the shortest. Only those stay in memory."""
    ranked = (sorted(good, key=lambda episode: (-episode.score, length(episode))) for good in tasks)
    if chosen := [episode for episodes in ranked for episode in episodes[: config.episodes_per_task]]:
        return chosen
    wanted = "succeeded. Set" if config.min_score is None else f"scored {config.min_score:g} or more. Lower"
    raise DataError(f"No episode of {path} {wanted} sft.min_score, or choose another sft.source.")
