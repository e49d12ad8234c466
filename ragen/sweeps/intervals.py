"""The mean of a metric over seeds, with a Student-t interval that is cut to the values the metric can take."""

import functools
import math
import re
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from ragen.sweeps.records import RunRecord

CONFIDENCE = 0.95


class MetricRange(NamedTuple):
    """The values that a metric can take."""

    low: float = -math.inf
    high: float = math.inf


class MeanEstimate(NamedTuple):
    """One value gives no spread, and so no interval."""

    mean: float
    low: float | None = None
    high: float | None = None
    std: float | None = None


def estimate(values: Sequence[float], possible: MetricRange) -> MeanEstimate:
    """The true mean lies in `possible`, so an interval that is cut to it holds that mean just as often."""
    mean = statistics.fmean(values)
    if len(values) == 1:
        return MeanEstimate(mean)
    std = statistics.stdev(values)
    margin = t_critical(len(values) - 1) * std / math.sqrt(len(values))
    return MeanEstimate(mean, max(mean - margin, possible.low), min(mean + margin, possible.high), std)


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


# Each pattern is the end of a metric's name, from a slash on. The first that fits counts.
_SHARES = (
    r"(random_)?success(_\w+)?|pass@\d+|overflow|truncated|terminated|action_is_\w+|win|draw|loss",
    r"\w+_rate|\w+_share|acc|\w*accuracy|\w*clipfrac\w*|warning(/\w+)?|share/\w+",
    r"unfinished|illegal|parse_error|survived|solo_win|negotiation|tests_passed|correct_placement|end_of_page",
)
_NOT_NEGATIVE = (
    r"(timing_s|perf|api|curriculum|prompt_length|response_length)/.+|response_length|\w*batch_size|num_\w+",
    r"entropy|grad_norm|vf_loss|sft_loss|kl_coef|tis_weight|skipped_updates|\w+_std|logprob_gap_\w+|lag_\w+",
    r"errors|tasks|\w+_groups|\w*games|league/(size|checkpoints|sigma)|tool_calls|tool_failures|notes|centres|rank",
    r"\w+_orders|\w*promises_\w+|\w*messages_\w+|cells_\w+|steps_remaining",
)
_BY_NAME = {
    "|".join(_SHARES): MetricRange(0.0, 1.0),
    "|".join(_NOT_NEGATIVE): MetricRange(0.0, math.inf),
    "vf_explained_var": MetricRange(-math.inf, 1.0),
}


def range_of(metric: str, runs: Sequence[RunRecord]) -> MetricRange:
    """A user's metric may borrow one of our names, so a range that any logged value breaks does not apply."""
    named = (known for pattern, known in _BY_NAME.items() if re.search(rf"(^|/)({pattern})$", metric))
    low, high = found = MetricRange(0.0, 1.0) if _is_flag(metric, runs) else next(named, MetricRange())
    rounding = 1e-9  # a mean of ones, summed in parts, can come out just above 1
    fits = all(low - rounding <= value <= high + rounding for run in runs for value in run.curve(metric).values())
    return found if fits else MetricRange()


def _is_flag(metric: str, runs: Sequence[RunRecord]) -> bool:
    """Whether an environment's own number has only ever been 0 or 1, as its mean where it is not 0 shows."""
    where_not_zero = re.sub(r"^((?:train|val-env)/[^/]+)/", r"\1/non-zero/", metric)
    return where_not_zero != metric and {v for run in runs for v in run.curve(where_not_zero).values()} == {1}
