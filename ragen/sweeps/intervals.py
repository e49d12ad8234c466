"""The mean of a metric over seeds, with a Student-t interval that is cut to the values the metric can take."""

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
    """A mean and its confidence interval. A single value has no `std`, and so no interval."""

    mean: float
    low: float | None = None
    high: float | None = None
    std: float | None = None


def estimate(values: Sequence[float], possible: MetricRange) -> MeanEstimate:
    """Cutting the interval to `possible` costs no coverage, because the true mean lies in that range."""
    mean = statistics.fmean(values)
    if len(values) == 1:
        return MeanEstimate(mean)
    from scipy import stats  # slow to import

    std = statistics.stdev(values)
    margin = float(stats.t.ppf((1 + CONFIDENCE) / 2, df=len(values) - 1)) * std / math.sqrt(len(values))
    return MeanEstimate(mean, max(mean - margin, possible.low), min(mean + margin, possible.high), std)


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
    """The range that a metric's name implies, unless a logged value breaks it: a user's may have the same name."""
    named = (known for pattern, known in _BY_NAME.items() if re.search(rf"(^|/)({pattern})$", metric))
    low, high = found = MetricRange(0.0, 1.0) if _is_flag(metric, runs) else next(named, MetricRange())
    rounding = 1e-9  # a mean of ones, summed in parts, can come out just above 1
    fits = all(low - rounding <= value <= high + rounding for run in runs for value in run.curve(metric).values())
    return found if fits else MetricRange()


def _is_flag(metric: str, runs: Sequence[RunRecord]) -> bool:
    """Whether an environment's metric has only ever been 0 or 1: its `non-zero/` mean has then always been 1."""
    where_not_zero = re.sub(r"^((?:train|val-env)/[^/]+)/", r"\1/non-zero/", metric)
    return where_not_zero != metric and {v for run in runs for v in run.curve(where_not_zero).values()} == {1}
