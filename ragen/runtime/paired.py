"""The difference between two evaluations, task by task.

Most of the noise in a score comes from which tasks were drawn. Two models that play the same tasks share that noise,
so their difference can be clear although their own intervals overlap.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist, fmean
from typing import Annotated, NamedTuple

from pydantic import Field, TypeAdapter, ValidationError

from ragen.errors import DataError
from ragen.tracking.atomic_writes import write_atomically
from ragen.tracking.console import aligned

SUFFIX = ".tasks.json"


class TaskScore(NamedTuple):
    group: int
    """As in the file of episodes."""
    success: Annotated[float, Field(ge=0, le=1)]


TaskScores = dict[str, dict[str, TaskScore]]
"""By tag, and then by a hash of the task that is the same in every evaluation."""


class LabelledScores(NamedTuple):
    label: str
    scores: TaskScores


class PairedDifference(NamedTuple):
    """The difference in one tag's success between two evaluations, on the tasks that both have."""

    tag: str
    first: str
    second: str
    tasks: int
    first_success: float
    second_success: float
    difference: float
    """The second less the first."""
    low: float
    high: float
    better: int
    """Tasks on which the second did better."""
    worse: int


@dataclass(frozen=True)
class PairedComparison:
    """The result of comparing evaluations or checkpoints. It prints as a table."""

    rows: list[PairedDifference]
    """One for each `tag` and pair of models, with the `difference` in success and its interval, `low` to `high`."""
    notes: list[str]
    """What only one of two evaluations has."""

    def __str__(self) -> str:
        cells = [["tag", "from", "to", "same tasks", "success", "difference", "95% interval", "better", "worse"]]
        for row in self.rows:
            success, interval = (
                f"{row.first_success:.3f} to {row.second_success:.3f}",
                f"{row.low:+.3f} to {row.high:+.3f}",
            )
            change = f"{row.difference:+.3f}", interval, str(row.better), str(row.worse)
            cells.append([row.tag, row.first, row.second, str(row.tasks), success, *change])
        return "\n".join([aligned(cells), *(f"note: {note}" for note in self.notes)])


def pair(first: LabelledScores, second: LabelledScores) -> PairedComparison:
    rows, notes = [], []
    for tag in first.scores | second.scores:
        before, after = first.scores.get(tag, {}), second.scores.get(tag, {})
        shared = [(before[task].success, after[task].success) for task in before if task in after]
        if len(shared) < max(len(before), len(after)):
            notes.append(
                f"{tag} has {len(before):,} tasks in {first.label} and {len(after):,} in {second.label}. "
                + (f"Only the {len(shared):,} that are in both count." if shared else "None is in both.")
            )
        if shared:
            changes = [b - a for a, b in shared]
            means = fmean(a for a, _ in shared), fmean(b for _, b in shared), fmean(changes)
            counts = sum(change > 0 for change in changes), sum(change < 0 for change in changes)
            rows.append(
                PairedDifference(tag, first.label, second.label, len(shared), *means, *interval(changes), *counts)
            )
    if not rows:
        advice = "Evaluate both with the same tags, data and seed.val."
        raise DataError("\n".join([f"{first.label} and {second.label} have no task in common.", *notes, advice]))
    return PairedComparison(rows, notes)


def interval(changes: Sequence[float]) -> tuple[float, float]:
    """A 95% interval for the mean of differences from -1 to 1, as Bonett and Price give it for matched pairs.

    It is the normal interval after adding two made-up tasks: one gain and one loss. Without them, a few tasks that
    all agree would claim to know the difference exactly.
    """
    size, total = len(changes) + 2, math.fsum(changes)
    squares = math.fsum(change**2 for change in changes) + 2
    margin = NormalDist().inv_cdf(0.975) * math.sqrt(squares - total**2 / size) / size
    return max(-1.0, total / size - margin), min(1.0, total / size + margin)


def write_scores(episodes: Path, scores: TaskScores) -> None:
    plain = {tag: {name: score._asdict() for name, score in tasks.items()} for tag, tasks in scores.items()}
    write_atomically(episodes.with_suffix(SUFFIX), json.dumps(plain).encode())


def read_scores(file: Path) -> TaskScores:
    try:
        return TypeAdapter(TaskScores).validate_json(file.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeDecodeError, ValidationError):
        raise DataError(f"{file} is damaged. Run `ragen eval` again to write it.") from None
