"""The checks that lead a run's page. Each says what it found, and which episodes show it."""

import functools
import itertools
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np

from ragen.env.base import Mode
from ragen.errors import RagenError
from ragen.tracking.thresholds import MANY_TRUNCATED, ROUNDING_GAP
from ragen.web.curves import WARNING, Curve, collapse_warnings
from ragen.web.episodes import StepEpisodes, is_flat
from ragen.web.library import ServedRun, stamp

RECENT_STEPS = 5
"""No metric counts flat groups, so they are counted in the episodes of this many of the last saved steps."""
MANY_FLAT = 0.5
WARNINGS_LINKED = 3
_MODES: dict[Mode, tuple[str, str]] = {"train": ("train", "training"), "val": ("val-env", "validation")}
"""The prefix of each one's metrics, and its name in a sentence."""
_SIGNS = {
    "sameness": "Its episodes have become alike, with success low and not rising.",
    "template": "Its replies no longer depend on the prompt.",
    "crash": "Reward has crashed, with a leap in the gradient's norm.",
}
Curves = Mapping[str, Curve]


@dataclass
class Check:
    name: str
    state: Literal["good", "minor", "warn", "unknown"]
    figure: str
    detail: str
    links: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By its label, the filters of each list of episodes that shows it."""


def health_of_run(run: ServedRun, curves: Curves, dtype: str) -> list[dict[str, Any]]:
    checks = _errors(curves), _cut_off(curves), _flat_groups(run), _drift(curves, dtype), _collapse(curves)
    return [asdict(check) for check in checks]


def health_of_evaluation(metrics: Mapping[str, float]) -> list[dict[str, Any]]:
    curves = {name: Curve(np.zeros(1, int), np.array([value], float)) for name, value in metrics.items()}
    return [asdict(_errors(curves)), asdict(_cut_off(curves, has_steps=False))]


def failed_episodes(curves: Curves) -> dict[Mode, int]:
    found = {mode: curves.get(f"{prefix}/errors") for mode, (prefix, _) in _MODES.items()}
    return {mode: 0 if curve is None else int(curve.values.clip(0, 2**32).sum()) for mode, curve in found.items()}


def _errors(curves: Curves) -> Check:
    name, failed = "Errors", {mode: count for mode, count in failed_episodes(curves).items() if count}
    if not any(f"{prefix}/errors" in curves for prefix, _ in _MODES.values()):
        return Check(name, "unknown", "Not measured", "No episodes have been counted.")
    if not failed:
        return Check(name, "good", "None found", "No episode ended in an error.")
    links = {f"{n:,} in {_MODES[mode][1]}": {"mode": mode, "outcome": "error"} for mode, n in failed.items()}
    figure = _counted(sum(failed.values()), "episode")
    return Check(name, "warn", figure, "An episode that ends in an error counts as a loss.", links)


def _cut_off(curves: Curves, has_steps: bool = True) -> Check:
    name, pattern = "Cut-off replies", re.compile(r"(train|val-env)/([^/]+)/truncated")
    shares = {match.groups(): curves[match[0]] for match in map(pattern.fullmatch, curves) if match}
    if not shares:
        return Check(name, "unknown", "Not measured", "No metric counts the replies that reach response_length.")
    (_, tag), worst = max(shares.items(), key=lambda item: item[1].values.max())
    if (share := worst.values.max()) <= 0:
        return Check(name, "good", "None found", "No reply reached response_length.")
    affected = {prefix for (prefix, _), curve in shares.items() if curve.values.any()}
    links = {
        f"In {word}": {"mode": mode, "problem": "cut_off"}
        for mode, (prefix, word) in _MODES.items()
        if prefix in affected
    }
    detail = f"This share of the replies in {tag} reached response_length."
    if has_steps:
        detail += f" That was at step {worst.steps[worst.values.argmax()]}, the worst."
    return Check(name, "warn" if share >= MANY_TRUNCATED else "minor", _percent(share), detail, links)


def _flat_groups(run: ServedRun) -> Check:
    """A mastered task gives flat groups too, so only the unsolved ones are a warning."""
    name, steps, counts = "Flat groups", run.saved_steps("train")[-RECENT_STEPS:], np.zeros(3, int)
    for step in steps:
        batch = StepEpisodes(run, "train", step)
        try:
            counts += _count_groups(batch, stamp(batch.file()))
        except (RagenError, OSError):  # the list of episodes names a file that cannot be read
            continue
    groups, flat, solved = counts.tolist()
    if not groups:
        return Check(name, "unknown", "Not measured", "No recent step has saved a group of two or more episodes.")
    when = f"step {steps[0]}" if len(steps) == 1 else f"steps {steps[0]} to {steps[-1]}"
    if not flat:
        return Check(name, "good", "None found", f"Scores differ within every group of {when}.")
    alike = f"Every episode scored the same in {flat:,} of the {groups:,} groups of {when}."
    detail = f"{alike} Of those, {solved:,} solved the task."
    state: Literal["minor", "warn"] = "warn" if flat - solved >= MANY_FLAT * groups else "minor"
    links = {"Their episodes": {"mode": "train", "problem": "flat"}}
    return Check(name, state, _percent(flat / groups), detail, links)


@functools.lru_cache(256)
def _count_groups(batch: StepEpisodes, version: object) -> tuple[int, int, int]:
    """The groups with scores to compare, the flat ones among them, and those of the flat ones that were solved."""
    groups = [members for members in batch.scored_groups().values() if len(members) > 1]
    flat = list(filter(is_flat, groups))
    return len(groups), len(flat), sum(all(episode.outcome == "success" for episode in members) for members in flat)


def _drift(curves: Curves, dtype: str) -> Check:
    name, limit = "Drift", ROUNDING_GAP[dtype]
    if (gap := curves.get("rollout/logprob_gap_mean")) is None:
        return Check(name, "unknown", "Not measured", "No step has compared the engine's log-probs and the trainer's.")
    rounding = f"the {limit:g} a token that rounding in {dtype} explains"
    if not (count := int((gap.values > limit).sum())):
        return Check(name, "good", "None found", f"The engine's log-probs match the trainer's, within {rounding}.")
    detail = f"In {_counted(count, 'step')}, the engine's log-probs and the trainer's differ by more than {rounding}."
    step = int(gap.steps[gap.values.argmax()])
    links = {f"Step {step}, the worst": {"mode": "train", "step": step}}
    return Check(name, "warn", f"{gap.values.max():.2g} a token", detail, links)


def _collapse(curves: Curves) -> Check:
    name, warnings = "Collapse", collapse_warnings(curves)
    if WARNING not in curves:
        return Check(name, "unknown", "Not measured", "The collapse monitor has not run.")
    if not warnings:
        return Check(name, "good", "None found", "The collapse monitor has not warned.")
    signs = dict.fromkeys(itertools.chain.from_iterable(warning["signs"] for warning in warnings))
    detail = " ".join([*(_SIGNS.get(sign, sign) for sign in signs), "The charts shade these steps."])
    links = {
        f"Step {last}" if first == last else f"Steps {first} to {last}": {"mode": "train", "from_step": last}
        for first, last in ((warning["first"], warning["last"]) for warning in warnings[-WARNINGS_LINKED:])
    }
    return Check(name, "warn", _counted(len(warnings), "warning"), detail, links)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _percent(share: float) -> str:
    return "Under 1%" if share < 0.01 else f"{share:.0%}"
