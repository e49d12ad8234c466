"""Whether the first presets still learn as the docs say: `python -m benchmarks.first_presets [--only NAME ...]`.

Each is a whole run, scored on held-out tasks. The command fails if one falls short.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import ragen
from ragen.tracking.console import aligned
from ragen.tracking.reading import read_metrics


class Goal(NamedTuple):
    """A validation metric must start on one side of `before`, and end on the other side of `after`."""

    metric: str
    before: float
    after: float

    def is_met(self, first: float, last: float) -> bool:
        if self.after > self.before:
            return first < self.before and last >= self.after
        return first > self.before and last <= self.after


RUNS = {
    "quickstart": ("quickstart", [], [Goal("Bandit/success", 0.7, 0.9)]),
    "grpo": ("tiny", [], [Goal("FrozenLake/success", 0.35, 0.75)]),
    "ppo": ("tiny", ["algorithm.adv_estimator=gae"], [Goal("FrozenLake/success", 0.35, 0.6)]),
    "league": ("tic-tac-toe-league", [], [Goal(f"TicTacToeDuel/seat/{seat}/loss", 0.2, 0.1) for seat in "XO"]),
}


def results_of(run: Path, goals: list[Goal]) -> Iterator[tuple[str, float, float, bool]]:
    """For each thing that should improve: its name, its values before and after, and whether that is enough."""
    first, *_, last = read_metrics(run)
    for goal in goals:
        before, after = (line[f"val-env/{goal.metric}"] for line in (first, last))
        yield goal.metric, before, after, goal.is_met(before, after)
    if (run / "league").is_dir():
        members = ragen.league_table(run).members
        for rating in ("rating", "elo"):
            early, late = ([getattr(members[f"step_{n}"], rating) for n in at] for at in ((1, 30, 60), (150, 200)))
            yield f"{rating}: best early, worst late", max(early), min(late), max(early) < min(late)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=RUNS, default=list(RUNS))
    rows = [["run", "figure", "before", "after", "seconds", ""]]
    for name in parser.parse_args().only:
        preset, overrides, goals = RUNS[name]
        with tempfile.TemporaryDirectory() as folder:
            started = time.perf_counter()
            run = ragen.train(preset, [*overrides, f"trainer.local_log_dir={folder}"]).run_dir
            seconds = f"{time.perf_counter() - started:.0f}"
            for figure, before, after, is_met in results_of(run, goals):
                rows.append([name, figure, f"{before:.2f}", f"{after:.2f}", seconds, "" if is_met else "MISSED"])
    print(aligned(rows))
    sys.exit(any(row[-1] for row in rows))


if __name__ == "__main__":
    main()
