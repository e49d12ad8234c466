"""The mean over seeds, and its Student-t interval."""

import functools
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

CONFIDENCE = 0.95


class Range(NamedTuple):
    """The values that a metric can take."""

    low: float = -math.inf
    high: float = math.inf


class Estimate(NamedTuple):
    """One value gives no spread, and so no interval."""

    mean: float
    low: float | None = None
    high: float | None = None
    std: float | None = None


def estimate(values: Sequence[float], possible: Range) -> Estimate:
    """The true mean lies in `possible`, so an interval that is cut to it holds that mean just as often."""
    mean = statistics.fmean(values)
    if len(values) == 1:
        return Estimate(mean)
    std = statistics.stdev(values)
    margin = t_critical(len(values) - 1) * std / math.sqrt(len(values))
    return Estimate(mean, max(mean - margin, possible.low), min(mean + margin, possible.high), std)


@functools.cache
def t_critical(freedom: int) -> float:
    """The t that holds `CONFIDENCE` of the distribution between -t and t. SciPy is too large to need for this alone.

    >>> round(t_critical(2), 3)
    4.303
    """
    low, high = 0.0, math.pi / 2
    for _ in range(52):
        middle = (low + high) / 2
        low, high = (middle, high) if _mass_within(middle, freedom) < CONFIDENCE else (low, middle)
    return math.sqrt(freedom) * math.tan(low)


def _mass_within(angle: float, freedom: int) -> float:
    """With t = √freedom tan(angle), the density is a power of cos(angle), whose integral has a recurrence."""
    sine, cosine = math.sin(angle), math.cos(angle)
    integral, whole = (angle, math.pi / 2) if freedom % 2 else (sine, 1.0)
    for power in range(3 - freedom % 2, freedom, 2):
        integral = (cosine ** (power - 1) * sine + (power - 1) * integral) / power
        whole *= (power - 1) / power
    return integral / whole
