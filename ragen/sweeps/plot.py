"""Draws each group's mean curve, inside its 95% interval."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ragen.errors import ConfigError
from ragen.sweeps.intervals import MetricRange, estimate, range_of
from ragen.sweeps.records import SeedGroup
from ragen.sweeps.text import printable

FORMATS = ("png", "svg", "pdf")
PANEL_INCHES = (6.4, 4.2)
COLOURS = 10
LINE_STYLES = ("-", "--", "-.")
MAX_MARKED_POINTS = 30
_PLAIN_TEXT: dict[Any, Any] = {"text.parse_math": False, "text.usetex": False, "axes.formatter.use_mathtext": False}
"""Labels and titles are the user's text, in which matplotlib would read `$...$` as a formula."""


@rc_context(_PLAIN_TEXT)
def draw(groups: Mapping[str, SeedGroup], baselines: Mapping[str, Sequence[float | None]], form: str) -> bytes:
    """A panel for each metric in `baselines`, which has what a random policy scores in each group."""
    if form not in FORMATS:
        raise ConfigError(f"A plot's name must end in one of {', '.join(f'.{known}' for known in FORMATS)}.")
    columns = min(2, len(baselines))
    rows = math.ceil(len(baselines) / columns)
    height = PANEL_INCHES[1] * rows + 0.22 * len(groups) / columns  # the legend's lines
    figure = Figure(figsize=(PANEL_INCHES[0] * columns, height), layout="constrained")
    for place, (metric, random) in enumerate(baselines.items(), 1):
        _draw_panel(figure.add_subplot(rows, columns, place), metric, groups, [r for r in random if r is not None])
    lines = {str(line.get_label()): line for axes in figure.axes for line in axes.lines}
    if lines:
        title = "mean over seeds, with its 95% interval"
        legend = figure.legend(
            lines.values(), [""] * len(lines), loc="outside lower center", ncols=columns + 1, title=title, frameon=False
        )
        for text, label in zip(legend.get_texts(), lines, strict=True):
            text.set_text(label)  # only now, as matplotlib 3.9 leaves out a label that starts with an underscore
    content = io.BytesIO()
    figure.savefig(content, format=form, dpi=150, bbox_inches="tight")
    return content.getvalue()


def _draw_panel(axes: Axes, metric: str, groups: Mapping[str, SeedGroup], baselines: Sequence[float]) -> None:
    possible = range_of(metric, [run for group in groups.values() for run in group])
    for number, (label, group) in enumerate(groups.items()):
        if curves := [curve for run in group if (curve := run.curve(metric))]:
            _draw_group(axes, curves, possible, printable(label), number)
    for baseline in set(baselines):
        axes.axhline(baseline, color="grey", linestyle=":", label="random policy")
    axes.set(title=printable(metric), xlabel="step")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.25)


def _draw_group(axes: Axes, curves: Sequence[dict[int, float]], possible: MetricRange, label: str, number: int) -> None:
    """Only at the steps that every seed has, or the mean would jump where a run ends."""
    steps = sorted(set(curves[0]).intersection(*curves))
    points = [estimate([curve[step] for curve in curves], possible) for step in steps]
    colour, style = f"C{number % COLOURS}", LINE_STYLES[number // COLOURS % len(LINE_STYLES)]
    marker = "." if len(steps) <= MAX_MARKED_POINTS else ""
    means = [point.mean for point in points]
    axes.plot(steps, means, linestyle=style, marker=marker, color=colour, label=f"{label} (n={len(curves)})")
    if steps and len(curves) > 1:
        _, lows, highs, _ = zip(*points, strict=True)
        axes.fill_between(steps, lows, highs, color=colour, alpha=0.15, linewidth=0)
