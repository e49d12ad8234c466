"""What the pages say of one `ragen eval`, and of the difference between two evaluations or validations."""

import contextlib
from collections.abc import Mapping
from statistics import fmean
from typing import Any

from ragen.errors import DataError, RagenError
from ragen.runtime.paired import SUFFIX, LabelledScores, TaskScore, TaskScores, pair, read_scores
from ragen.tracking.reading import EVALUATION_METRICS, json_object
from ragen.web import runs
from ragen.web.curves import is_finite
from ragen.web.episodes import EpisodeHeader, StepEpisodes, StoredEpisode, differ
from ragen.web.health import health_of_evaluation
from ragen.web.library import NotFound, ServedEvaluation


def summary(evaluation: ServedEvaluation) -> dict[str, Any]:
    """One row of the list of evaluations."""
    problems: list[str] = []
    metrics = runs.or_empty(lambda: _metrics(evaluation), problems)
    config = runs.or_empty(lambda: _config(evaluation), problems)
    written = runs.or_empty(lambda: {"at": StepEpisodes(evaluation, "val", 0).file().stat().st_mtime}, problems)
    return {
        "name": evaluation.name,
        "updated": written.get("at"),
        "model": _model(config),
        "validation": runs.scores_by_tag(metrics),
        "problems": problems,
    }


def details(evaluation: ServedEvaluation) -> dict[str, Any]:
    row, metrics = summary(evaluation), runs.or_empty(lambda: _metrics(evaluation), [])
    config = runs.without_other_tags(runs.or_empty(lambda: _config(evaluation), []), set(row["validation"]))
    return row | {"metrics": metrics, "health": health_of_evaluation(metrics), "config": config}


def _model(config: Mapping[str, Any]) -> Any:
    is_api = config.get("actor_rollout_ref.rollout.name") == "api"
    return (is_api and config.get("actor_rollout_ref.rollout.api.model")) or config.get("actor_rollout_ref.model.path")


def _metrics(evaluation: ServedEvaluation) -> dict[str, float]:
    name = evaluation.stem + EVALUATION_METRICS
    if (metrics := json_object(evaluation.file(name).read_bytes())) is None:
        raise DataError(f"{name} is damaged. Run `ragen eval` again to write it.")
    return {name: value for name, value in metrics.items() if is_finite(value)}


def _config(evaluation: ServedEvaluation) -> Mapping[str, Any]:
    """An older release's evaluation has none."""
    with contextlib.suppress(NotFound):
        return runs.config_of(evaluation)
    return {}


Tries = dict[int, EpisodeHeader]
"""The trained player's episodes on one task, by their lines."""


def compare(first: StepEpisodes, second: StepEpisodes) -> dict[str, Any]:
    """The table of `ragen compare`, and the tasks on which success or the mean reward differs."""
    sides, notes = (first, second), list[str]()
    tries = [_tries_by_group(batch, notes) for batch in sides]
    recorded = [scores for batch in sides if (scores := _recorded_scores(batch, notes))]
    before, after = recorded if len(recorded) == 2 else _scores_by_seed(sides, tries)
    paired = pair(LabelledScores(first.label, before), LabelledScores(second.label, after))
    tasks = []
    shared = (
        (tag, own[name], after[tag][name]) for tag, own in before.items() for name in own if name in after.get(tag, {})
    )
    for tag, old, new in shared:
        if old.group in tries[0] and new.group in tries[1]:  # or else their lines are damaged, which `notes` says
            tasks += _if_different(tag, (old, new), (tries[0][old.group], tries[1][new.group]))
    return {"rows": [row._asdict() for row in paired.rows], "notes": paired.notes + notes, "tasks": tasks}


def _tries_by_group(batch: StepEpisodes, notes: list[str]) -> dict[int, Tries]:
    """In a game each seat has a group of its own, and all of them give the whole task's episodes."""
    by_task, by_group, damaged = dict[tuple[str, int], Tries](), dict[int, Tries](), 0
    for line, header in batch.headers():
        if header is None:
            damaged += 1
        elif header.outcome != "unscored":
            own = by_group[header.group] = by_task.setdefault((header.tag, header.seed), {})
            if not header.is_opponent:
                own[line] = header
    if damaged:
        notes.append(f"In {batch.label}, {damaged:,} of the episodes cannot be read: their lines are damaged.")
    return {group: own for group, own in by_group.items() if own}


def _recorded_scores(batch: StepEpisodes, notes: list[str]) -> TaskScores | None:
    """An evaluation names each task by a hash of its content. A run's validations do not."""
    try:
        return read_scores(batch.run.file(batch.run.stem + SUFFIX)) if isinstance(batch.run, ServedEvaluation) else None
    except NotFound:
        return None
    except RagenError:
        notes.append(f"The {SUFFIX} file of {batch.label} is damaged, so tasks are matched by their seeds.")
        return None


def _scores_by_seed(sides: tuple[StepEpisodes, StepEpisodes], tries: list[dict[int, Tries]]) -> list[TaskScores]:
    """Two runs may have other data behind one seed. A task that starts differently gets a name on each side."""
    is_one_run = sides[0].run == sides[1].run
    ours, theirs = ({}, {}) if is_one_run else map(_first_observations, sides)
    others = {task for task in ours.keys() & theirs.keys() if ours[task].isdisjoint(theirs[task])}
    scores: list[TaskScores] = [{}, {}]
    for side, groups in enumerate(tries):
        for group, own in groups.items():
            one, success = next(iter(own.values())), fmean(episode.outcome == "success" for episode in own.values())
            name = f"{one.seed} on side {side}" if (one.tag, one.seed) in others else str(one.seed)
            scores[side].setdefault(one.tag, {})[name] = TaskScore(group, success)
    return scores


def _first_observations(batch: StepEpisodes) -> dict[tuple[str, int], set[str]]:
    """By tag and seed. Games are left out, since what a seat first sees depends on the moves before its own."""
    seen: dict[tuple[str, int], set[str]] = {}
    for _, line in batch.lines():
        if (episode := StoredEpisode.parse(line)) and episode.turns and not episode.seat:
            seen.setdefault((episode.tag, episode.seed), set()).add(episode.turns[0].observation)
    return seen


def _if_different(tag: str, scores: tuple[TaskScore, TaskScore], tries: tuple[Tries, Tries]) -> list[dict[str, Any]]:
    """To show the difference, it names the best episode of the side that did better, and the other's worst."""
    rewards = [fmean(episode.reward or 0.0 for episode in own.values()) for own in tries]
    merits = [(score.success, reward) for score, reward in zip(scores, rewards, strict=True)]
    if differ(scores[0].success, scores[1].success):
        change = "better" if merits[1] > merits[0] else "worse"
    elif differ(*rewards):
        change = "reward"
    else:
        return []
    task: dict[str, Any] = {"tag": tag, "seed": str(next(iter(tries[0].values())).seed), "change": change}
    for side, own, merit in zip(("first", "second"), tries, merits, strict=True):
        ranked = sorted((episode.outcome == "success", episode.reward or 0.0, line) for line, episode in own.items())
        *_, line = ranked[-1 if merit == max(merits) else 0]
        task[side] = {"success": merit[0], "reward": merit[1], "episodes": len(own), "line": line}
    return [task]
