"""Compares groups of runs: the mean of a metric over each group's seeds, with an interval."""

import csv
import io
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from ragen.errors import ConfigError, DataError, nearest
from ragen.sweeps.intervals import MetricRange, estimate, range_of
from ragen.sweeps.records import RunRecord, SeedGroup, differing_keys, group_runs
from ragen.sweeps.text import printable, spreadsheet_text
from ragen.tracking.atomic_writes import write_atomically
from ragen.tracking.console import aligned
from ragen.tracking.inputs import changed_files
from ragen.tracking.reading import find_runs

MAX_KEYS_SHOWN = 8
_TAG_SUCCESS = re.compile(r"val-env/.+/success_low")


@dataclass(frozen=True)
class ComparisonRow:
    """One metric of one group of seeds: their mean, and its 95% interval from `low` to `high`."""

    metric: str
    group: str
    step: int
    """The earliest, where the seeds' runs ended at different steps."""
    n: int
    mean: float
    low: float | None
    high: float | None
    std: float | None
    random: float | None
    """What a random policy scores on the same tasks."""
    seeds: dict[int, float]
    """Each seed's value."""


@dataclass(frozen=True)
class RunComparison:
    """The result of `ragen compare`. It prints as a table for each metric, and can be written as a CSV or a plot."""

    rows: list[ComparisonRow]
    """One for each `metric` and `group`, with its `mean`, the interval from `low` to `high`, and its `seeds`."""
    notes: list[str]
    """What was left out, and what to know before trusting the rows."""
    metrics: list[str]
    groups: dict[str, SeedGroup]
    """The runs that count."""

    def __str__(self) -> str:
        tables = [f"{printable(metric)}\n{aligned(list(self._cells(metric)))}" for metric in self.metrics]
        notes = "\n".join(f"note: {printable(note)}" for note in self.notes)
        return "\n\n".join(filter(None, [*tables, notes]))

    def write_csv(self, file: str | Path) -> None:
        """Write the rows as a CSV file."""
        text = io.StringIO()
        writer = csv.DictWriter(text, [field.name for field in fields(ComparisonRow)])
        writer.writeheader()
        for row in self.rows:
            seeds = " ".join(f"{seed}={value}" for seed, value in row.seeds.items())
            texts = {"metric": row.metric, "group": row.group, "seeds": seeds}
            writer.writerow(asdict(row) | {column: spreadsheet_text(text) for column, text in texts.items()})
        write_file(Path(file), text.getvalue().encode())

    def write_plot(self, file: str | Path) -> None:
        """Draw each group's mean curve, in the format that the name ends in, such as `.png`, `.svg` or `.pdf`."""
        from ragen.sweeps.plot import draw  # matplotlib is slow to import

        baselines = {metric: [row.random for row in self.rows if row.metric == metric] for metric in self.metrics}
        write_file(Path(file), draw(self.groups, baselines, Path(file).suffix.lstrip(".").lower()))

    def _cells(self, metric: str) -> Iterator[list[str]]:
        yield ["group", "step", "n", "mean", "95% interval", "random policy", "each seed"]
        rows = {row.group: row for row in self.rows if row.metric == metric}
        for group in self.groups:
            label = printable(group)
            if row := rows.get(group):
                interval = "-" if row.low is None else f"{_number(row.low)} to {_number(row.high)}"
                each = " ".join(map(_number, row.seeds.values()))
                yield [label, str(row.step), str(row.n), _number(row.mean), interval, _number(row.random), each]
            else:
                yield [label, "-", "0", "-", "-", "-", "-"]


def compare_runs(paths: Iterable[Path], metrics: Sequence[str] = (), step: int | None = None) -> RunComparison:
    """Compare finished runs at their last values. With `step`, compare all runs that have reached that step."""
    notes: list[str] = []
    runs = _read(paths, notes)
    groups = {label: list(_counted(group, step, notes)) for label, group in group_runs(runs).items()}
    chosen = _choose_metrics(runs, metrics, notes)
    ranges = {metric: range_of(metric, [run for group in groups.values() for run in group]) for metric in chosen}
    rows = [_row(name, ranges[name], label, group, step, notes) for name in chosen for label, group in groups.items()]
    found = [row for row in rows if row is not None]
    notes += _warnings(found, [group for group in groups.values() if group])
    return RunComparison(found, list(dict.fromkeys(notes)), chosen, groups)


def _read(paths: Iterable[Path], notes: list[str]) -> list[RunRecord]:
    folders: dict[Path, Path] = {}
    for path in paths:
        if not (found := find_runs(path)):
            fault = "holds no run" if path.is_dir() else "is not a folder"
            raise DataError(f"{path} {fault}. Give run folders, or folders that hold them, such as results/NAME.")
        folders |= {run.resolve(): run for run in found}
    runs = []
    for folder in folders.values():
        try:
            runs.append(RunRecord.read(folder))
        except DataError as error:
            notes.append(f"Left out: {error}")
    if not runs:
        raise DataError("\n".join(["No run can be read.", *map(printable, notes)]))
    return runs


def _counted(group: SeedGroup, step: int | None, notes: list[str]) -> Iterator[RunRecord]:
    """The runs of a group that can be compared, one for each seed. `notes` gets why any other is left out."""
    seen: dict[int, RunRecord] = {}
    for run in sorted(group, key=lambda run: run.seed):
        if step is None and not run.is_finished:
            so_far = f"step {run.last_step} of {run.config['trainer']['total_training_steps']}"
            notes.append(f"Left out: {run.path} is unfinished, at {so_far}. --step compares at an earlier step.")
        elif step is not None and run.last_step < step:
            notes.append(f"Left out: {run.path} has only reached step {run.last_step}.")
        elif (first := seen.setdefault(run.seed, run)) is not run:
            notes.append(f"Left out: {run.path} has the settings and the seed of {first.path}, so it is no replicate.")
        else:
            yield run


def _choose_metrics(runs: Sequence[RunRecord], asked: Sequence[str], notes: list[str]) -> list[str]:
    """By default, each tag's success in validation."""
    known = list(dict.fromkeys(name for run in runs for line in run.lines for name in line if name != "step"))
    if not known:
        raise DataError("No run has logged a step yet. Compare them once one has.")
    unknown = [_unknown(name, known) for name in asked if name not in known]
    if asked and len(unknown) == len(asked):
        raise ConfigError("\n".join(unknown))
    notes += unknown
    default = [name.removesuffix("_low") for name in known if _TAG_SUCCESS.fullmatch(name)]
    fallback = [name for name in known if name in ("train/success", "actor/sft_loss")] or known[:1]
    return [name for name in dict.fromkeys(asked) if name in known] or default or fallback


def _unknown(metric: str, known: Sequence[str]) -> str:
    match = nearest(metric, known)
    hint = f"Did you mean '{printable(match)}'?" if match else "A run's metrics.jsonl has the names."
    return f"No run has logged '{metric}'. {hint}"


def _row(
    metric: str, possible: MetricRange, label: str, group: SeedGroup, step: int | None, notes: list[str]
) -> ComparisonRow | None:
    steps, values, baselines = [], {}, []
    curves = [run.curve(metric) for run in group]
    for run, curve in zip(group, curves, strict=True):
        logged = [line["step"] for line in run.lines if metric in line]
        at = max(logged, default=None) if step is None else step
        if at is not None and at in curve:
            steps.append(at)
            values[run.seed] = curve[at]
            if metric.endswith("/success"):
                baselines.append(run.curve(metric.removesuffix("success") + "random_success").get(at))
        elif logged or any(curves):
            near = f" Its nearest is at step {min(curve, key=lambda s: abs(s - (at or 0)))}." if curve else ""
            where = "" if at is None else f" at step {at}"
            notes.append(f"Left out: {run.path} has no finite {metric}{where}.{near}")
    if not values:
        return None
    if min(steps) < max(steps):
        notes.append(f"The seeds of {label} end at steps {min(steps)} to {max(steps)}. --step compares at one step.")
    known = [baseline for baseline in baselines if baseline is not None]
    random = statistics.fmean(known) if known else None
    return ComparisonRow(
        metric, label, min(steps), len(values), *estimate(list(values.values()), possible), random, values
    )


def _warnings(rows: Sequence[ComparisonRow], groups: Sequence[SeedGroup]) -> Iterator[str]:
    if any(row.n == 1 for row in rows):
        yield "One seed gives no interval. Add runs with other values of trainer.seed."
    if len({(row.metric, row.step) for row in rows}) > len({row.metric for row in rows}):
        yield "The groups end at different steps. --step compares at one step."
    if keys := differing_keys(groups):
        more = f" and {len(keys) - MAX_KEYS_SHOWN} more" * (len(keys) > MAX_KEYS_SHOWN)
        yield f"The groups differ in {', '.join(keys[:MAX_KEYS_SHOWN])}{more}."
    for first, second in itertools.combinations((group[0] for group in groups), 2):
        if first.settings == second.settings and (changes := changed_files(first.inputs, second.inputs)):
            yield f"Runs with the same settings are kept apart, because {changes[0]} between them."


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.3f}" if value == 0 or 1e-3 <= abs(value) < 1e6 else f"{value:.2e}"


def write_file(file: Path, content: bytes) -> None:
    try:
        write_atomically(file.expanduser(), content)
    except OSError as error:
        raise ConfigError(f"Cannot write {file}: {error.strerror}. Name a file in a writable folder.") from None
