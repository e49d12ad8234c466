"""A run's metrics as curves, and what is read off them: collapse warnings, and where the time went."""

import functools
import itertools
import math
import sys
import threading
from array import array
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ragen.tracking.reading import metrics_in
from ragen.web.library import NotFound, ServedRun

RUNS_REMEMBERED = 32
TIME_BARS = 100
WARNING = "collapse/warning"
_TIMING = "timing_s/"
_CHUNK_BYTES = 2**22


class Curve(NamedTuple):
    steps: np.ndarray
    values: np.ndarray


def curves_of(run: ServedRun) -> dict[str, Curve]:
    try:
        return _metrics_tail(run.file("metrics.jsonl")).read()
    except NotFound:  # the run has not finished a step yet
        return {}


def damaged_lines(run: ServedRun) -> int:
    """How many whole lines of `metrics.jsonl` were left out of the curves when they were last read."""
    try:
        return _metrics_tail(run.file("metrics.jsonl")).damaged
    except NotFound:
        return 0


def chosen_curves(run: ServedRun, names: Collection[str]) -> dict[str, Any]:
    found = curves_of(run)
    return {n: {"steps": found[n].steps.tolist(), "values": found[n].values.tolist()} for n in names if n in found}


def is_finite(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) <= sys.float_info.max


def collapse_warnings(curves: Mapping[str, Curve]) -> list[dict[str, Any]]:
    """Each stretch of steps on which the collapse monitor warned, with the signs that it saw."""
    prefix = f"{WARNING}/"
    signs = {name.removeprefix(prefix): set(curves[name].steps.tolist()) for name in curves if name.startswith(prefix)}
    stretches = []
    for warned, points in itertools.groupby(zip(*curves.get(WARNING, ((), ())), strict=True), lambda point: point[1]):
        if warned:
            steps = [int(step) for step, _ in points]
            seen = [sign for sign, at in signs.items() if not at.isdisjoint(steps)]
            stretches.append({"first": steps[0], "last": steps[-1], "signs": seen})
    return stretches


def time_spent(curves: Mapping[str, Curve]) -> dict[str, Any] | None:
    """Seconds in each phase, in all and for a step. Neighbouring steps are averaged, to `TIME_BARS` at most."""
    phases = {name.removeprefix(_TIMING): curve for name, curve in curves.items() if name.startswith(_TIMING)}
    if (clock := phases.pop("total", None)) is None:
        return None
    phases.pop("step", None)  # it is the sum of most of the others
    seconds = {name: _at(clock.steps, curve) for name, curve in phases.items()}
    # The clock of a branch starts where its parent's stood, so the first step's length is not known.
    elapsed = np.diff(clock.values, prepend=clock.values[0])
    seconds["other"] = np.maximum(elapsed - sum(seconds.values()), 0)
    bars = np.array_split(np.arange(len(clock.steps)), min(TIME_BARS, len(clock.steps)))
    return {
        "bars": [clock.steps[bar[[0, -1]]].tolist() for bar in bars],
        "phases": {
            name: {"total": float(spent.sum()), "per_step": [float(spent[bar].mean()) for bar in bars]}
            for name, spent in seconds.items()
        },
    }


def _at(steps: np.ndarray, curve: Curve) -> np.ndarray:
    by_step = dict(zip(curve.steps.tolist(), curve.values.tolist(), strict=True))
    return np.array([by_step.get(step, 0.0) for step in steps.tolist()])


class _MetricsTail:
    """Follows a growing `metrics.jsonl`, as `tail -f` does: `read` parses only the lines that are new."""

    damaged: int
    _end: int
    _last_line: bytes
    _curves: dict[str, Curve]

    def __init__(self, file: Path) -> None:
        self._file = file
        self._lock = threading.Lock()
        self._start_over()

    def read(self) -> dict[str, Curve]:
        with self._lock, self._file.open("rb") as file:
            file.seek(self._end - len(self._last_line))
            if file.read(len(self._last_line)) != self._last_line:  # a resumed run takes back its unsaved steps
                self._start_over()
                file.seek(0)
            pieces = {name: [curve] for name, curve in self._curves.items()}
            end, last_line, damaged = self._end, self._last_line, self.damaged
            while new := b"".join(lines := [line for line in file.readlines(_CHUNK_BYTES) if line.endswith(b"\n")]):
                end, last_line = end + len(new), lines[-1]
                steps = [line for line in metrics_in(new) if 0 <= line["step"] < sys.maxsize]
                damaged += max(0, sum(not line.isspace() for line in lines) - len(steps))
                for name, piece in _curves_in(steps):
                    pieces.setdefault(name, []).append(piece)
                file.seek(end)  # back to the start of any line that is still being written
            self._curves = {name: _joined(own) for name, own in pieces.items()}
            self._end, self._last_line, self.damaged = end, last_line, damaged
            return dict(self._curves)

    def _start_over(self) -> None:
        self._end, self._last_line, self.damaged = 0, b"", 0
        self._curves = {}


def _curves_in(lines: list[dict[str, Any]]) -> Iterator[tuple[str, Curve]]:
    steps = np.array([line.pop("step") for line in lines], dtype=np.int64)
    for name in dict.fromkeys(itertools.chain.from_iterable(lines)):
        values = _numbers([line.get(name, math.nan) for line in lines])
        if (finite := np.isfinite(values)).any():
            yield name, Curve(steps[finite], values[finite])


def _joined(pieces: list[Curve]) -> Curve:
    return pieces[0] if len(pieces) == 1 else Curve(*map(np.concatenate, zip(*pieces, strict=True)))


def _numbers(values: list[Any]) -> np.ndarray:
    """With NaN for whatever is not a number."""
    try:
        return np.array(array("d", values))
    except (TypeError, OverflowError):
        return np.array([value if is_finite(value) else math.nan for value in values], dtype=float)


_metrics_tail = functools.lru_cache(RUNS_REMEMBERED)(_MetricsTail)
