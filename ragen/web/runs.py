"""What the pages say of a run as a whole. If one file is damaged, the others are still shown."""

import contextlib
import functools
import json
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, get_args

import yaml

from ragen.env.base import Mode
from ragen.errors import DataError, RagenError
from ragen.league.registry import read_registry, table_rows
from ragen.settings.dotted import dotted, map_leaves
from ragen.settings.secrets import hidden_value
from ragen.settings.stored import why_stopped_early
from ragen.tracking.episodes import to_json
from ragen.tracking.manifest import read_manifest
from ragen.tracking.reading import metrics_in
from ragen.web.curves import WARNING, collapse_warnings, curves_of, damaged_lines, is_finite, time_spent
from ragen.web.episodes import StepEpisodes
from ragen.web.health import failed_episodes, health_of_run
from ragen.web.library import NotFound, ServedEvaluation, ServedRun, stamp

QUIET_SECONDS = 120
"""A run counts as stopped once it has been silent this long, and for three times its last step."""
_VALIDATED = "/success_low"
_SCORES = ("success", "random_success")
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def summary(run: ServedRun) -> dict[str, Any]:
    """One row of the list of runs."""
    problems: list[str] = []
    manifest = or_empty(lambda: read_manifest(run.file("run.json").parent), problems)
    config = or_empty(lambda: config_of(run), problems)
    latest = or_empty(lambda: _latest(*stamp(run.file("metrics.jsonl"))), [])
    step, total = latest.get("step"), config.get("trainer.total_training_steps")
    limits = {key: value for key in ("patience", "total_epochs") if is_finite(value := config.get(f"trainer.{key}"))}
    has_ended = config.get("trainer.val_only") or why_stopped_early(limits, latest.get("progress", {}))
    if is_finite(total) and step is not None and (step >= total or has_ended):
        status = "finished"
    else:
        status = "running" if time.time() < latest.get("expected_by", 0) else "stopped" if latest else "no steps"
    if latest.get("ends_in_half_a_line") and time.time() > latest["expected_by"]:  # or it may be being written
        problems.append("The last line of metrics.jsonl is half-written, as when a run is killed. It is left out.")
    return {
        "name": run.name,
        "status": status,
        "total_steps": total,
        "created": manifest.get("created"),
        "command": manifest.get("command"),
        "model": config.get("actor_rollout_ref.model.path"),
        "algorithm": _algorithm(config),
        "seed": config.get("trainer.seed"),
        "has_league": (run.path / "league" / "registry.json").is_file(),
        "problems": problems,
        **{name: latest.get(name) for name in ("step", "updated", "validation", "validated_at", "has_warned")},
    }


def details(run: ServedRun) -> dict[str, Any]:
    row, curves, config = summary(run), curves_of(run), or_empty(lambda: config_of(run), [])
    tags = {name.split("/")[1] for name in curves if name.count("/") == 2 and name.endswith("/episode_reward")}
    if damaged := damaged_lines(run):
        row["problems"].append(f"metrics.jsonl is damaged, and the curves leave out {damaged:,} of its lines.")
    return row | {
        "tags": sorted(tags),
        "best_step": int(best.values[-1]) if (best := curves.get("best/step")) else None,
        "metrics": sorted(curves),
        "health": health_of_run(run, curves, _dtype(run, config)),
        "warnings": collapse_warnings(curves),
        "failed": failed_episodes(curves),
        "time": time_spent(curves),
        "config": without_other_tags(config, tags),
    }


def saved(run: ServedRun) -> dict[str, Any]:
    """What a search of a run's or an evaluation's episodes can choose from. This reads no metrics."""
    config, steps = or_empty(lambda: config_of(run), []), {mode: run.saved_steps(mode) for mode in get_args(Mode)}
    stages = config.get("es_manager.curriculum.stages")
    listed = [config.get(f"es_manager.{mode}.env_configs.tags") for mode in steps]
    listed += [stage.get("tags") for stage in (stages if isinstance(stages, list) else ()) if isinstance(stage, dict)]
    is_evaluation = isinstance(run, ServedEvaluation)
    tags = set() if is_evaluation else {str(tag) for each in listed if isinstance(each, list) for tag in each}
    has_games = False
    for batch in (StepEpisodes(run, mode, step) for mode, own in steps.items() for step in own[-1:]):
        with contextlib.suppress(RagenError, OSError):
            headers = [header for _, header in batch.headers() if header]
            tags |= {header.tag for header in headers}
            has_games |= any(header.seat for header in headers)
    return {"tags": sorted(tags), "steps": steps, "has_games": has_games, "is_evaluation": is_evaluation}


def league(run: ServedRun) -> dict[str, Any]:
    try:
        registry = read_registry(run.file("league/registry.json"))
    except NotFound:
        raise NotFound(f"{run.name} has no league. A run keeps one with league.enable=true.") from None
    members = {name: member.model_dump() | {"rating": member.rating} for name, member in registry.members.items()}
    results = registry.model_dump(include={"tag", "step", "head_to_head"})
    return results | {"table": table_rows(registry), "members": members}


def config_of(run: ServedRun) -> Mapping[str, Any]:
    """By dotted key. It is only ever data here: nothing that it names is loaded."""
    return _config(*stamp(run.config_file()))


def scores_by_tag(metrics: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Each tag's success in a validation, beside the random policy's."""
    prefixes = [name.removesuffix(_VALIDATED) for name in metrics if name.endswith(_VALIDATED)]
    return {
        prefix.removeprefix("val-env/"): {name: metrics.get(f"{prefix}/{name}") for name in _SCORES}
        for prefix in prefixes
    }


def without_other_tags(config: Mapping[str, Any], played: set[str]) -> dict[str, Any]:
    """A config defines every shipped environment, and only those that were played are worth showing."""
    defined = {key.split(".")[1] for key in config if key.startswith("custom_envs.")}
    others = tuple(f"custom_envs.{tag}." for tag in defined - played) if played else ()
    return {key: value for key, value in config.items() if not key.startswith(others)}


def _algorithm(config: Mapping[str, Any]) -> str:
    """The estimator, and what tells apart the presets that share one. A config does not keep its preset's name."""
    if config.get("sft.source"):
        return "sft"
    estimator, loss = config.get("algorithm.adv_estimator"), config.get("algorithm.policy_loss")
    parts = (
        estimator,
        loss not in (None, "ppo") and f"{loss} loss",
        config.get("algorithm.filter_groups.enable") and "dynamic sampling",
        config.get("teacher.path") and estimator != "distill" and "teacher",
    )
    return " + ".join(str(part) for part in parts if part)


def _dtype(run: ServedRun, config: Mapping[str, Any]) -> str:
    """What the run computed in. `auto` is float32 on a CPU. Where the folder does not tell, this assumes a GPU."""
    if (dtype := config.get("actor_rollout_ref.rollout.dtype")) in ("float32", "bfloat16"):
        return str(dtype)
    versions = or_empty(lambda: read_manifest(run.file("run.json").parent), []).get("versions")
    has_cpu_build = isinstance(versions, dict) and str(versions.get("torch")).endswith("+cpu")
    return "float32" if has_cpu_build or config.get("trainer.device") == "cpu" else "bfloat16"


def or_empty(read: Callable[[], Mapping[str, Any]], problems: list[str]) -> Mapping[str, Any]:
    """What `read` gives. If it fails, the reason is added to `problems`."""
    try:
        return read()
    except (RagenError, OSError) as error:
        problems.append(str(error))
        return {}


@functools.lru_cache(512)
def _config(file: Path, size: int, changed: float) -> Mapping[str, Any]:
    try:
        config = dict(dotted(yaml.load(file.read_bytes(), _LOADER)))
        config = json.loads(to_json(config))  # YAML can hold what no page can, such as a list that contains itself
        return {key: map_leaves(value, hidden_value, tuple(key.split("."))) for key, value in config.items()}
    except (yaml.YAMLError, ValueError, AttributeError, RecursionError):
        raise DataError(f"{file.name} is damaged. Restore it to see the settings and the boards.") from None


@functools.lru_cache(4096)
def _latest(file: Path, size: int, changed: float) -> Mapping[str, Any]:
    """The last step and the last validation. Only those two lines are parsed, as there may be hundreds of runs."""
    content = file.read_bytes()
    if not (last := _last_line_with(b'"step"', content)):
        return {}
    validated = _last_line_with(_VALIDATED.encode(), content)
    seconds = sum(last[name] for name in ("timing_s/step", "timing_s/testing") if is_finite(last.get(name)))
    return {
        "step": last["step"],
        "progress": {
            name: last[name] for name in ("best/validations_since", "train/epoch") if is_finite(last.get(name))
        },
        "updated": changed,
        "expected_by": changed + max(QUIET_SECONDS, 3 * seconds),
        "has_warned": f'"{WARNING}": 1'.encode() in content,
        "ends_in_half_a_line": not content.endswith(b"\n"),
        "validation": scores_by_tag(validated),
        "validated_at": validated.get("step"),
    }


def _last_line_with(text: bytes, content: bytes) -> dict[str, Any]:
    end = len(content)
    while (at := content.rfind(text, 0, end)) >= 0:
        end = content.rfind(b"\n", 0, at) + 1
        if lines := metrics_in(content[end : content.find(b"\n", at) + 1]):
            return lines[0]
    return {}
