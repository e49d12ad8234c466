"""Finds runs and evaluations, and reads runs' metrics, while they may be live, killed or damaged."""

import codecs
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pydantic_core import from_json

MAX_DEPTH = 6
ABANDONED = "abandoned"
"""In a run's folder, the records of steps that were done again."""
EVALUATION_METRICS = ".metrics.json"
"""`ragen eval` writes NAME.jsonl, and then its metrics under NAME with this ending."""


def is_run(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in ("run.json", "metrics.jsonl"))  # noqa: PTH113 - never raises


def find_runs(folder: Path) -> list[Path]:
    """The runs at or under `folder`, by name. Links to folders are not followed."""
    return sorted(path for path, _ in _folders_under(folder, MAX_DEPTH) if is_run(path))


def is_evaluation(file: Path) -> bool:
    """Whether `file` is the name of an evaluation's episodes."""
    return file.suffix == ".jsonl" and os.path.isfile(file.with_suffix(EVALUATION_METRICS))  # noqa: PTH113


def find_evaluations(folder: Path) -> list[Path]:
    """The files of episodes that `ragen eval` wrote at or under `folder`, by name."""
    paths = (entry.path for _, entries in _folders_under(folder, MAX_DEPTH) for entry in entries)
    stems = (path.removesuffix(EVALUATION_METRICS) for path in paths if path.endswith(EVALUATION_METRICS))
    return sorted(filter(is_evaluation, (Path(f"{stem}.jsonl") for stem in stems)))


def read_metrics(run: Path) -> list[dict[str, Any]]:
    """Every whole line. A killed run can leave half of one."""
    file = run / "metrics.jsonl"
    return metrics_in(file.read_bytes()) if file.exists() else []


def metrics_in(content: bytes) -> list[dict[str, Any]]:
    # Three times as fast as `json`, but it refuses the lone surrogates that an episode's text can hold.
    lines = (json_object(line, from_json) for line in content.removeprefix(codecs.BOM_UTF8).splitlines())
    return [line for line in lines if line is not None and isinstance(line.get("step"), int)]


def json_object(line: bytes, parse: Callable[[bytes], Any] = json.loads) -> dict[str, Any] | None:
    """The JSON object on a line, or None if the line holds anything else."""
    try:
        value = parse(line)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _folders_under(folder: Path, depth: int) -> Iterator[tuple[Path, list[os.DirEntry[str]]]]:
    """Each folder with its entries, but for hidden folders and those in which a run keeps its own files."""
    try:
        entries = list(os.scandir(folder))
    except OSError:
        return
    yield folder, entries
    own = ("episodes", "games", "global_step_", ABANDONED) if is_run(folder) else ()
    for entry in entries if depth else ():
        if entry.is_dir(follow_symlinks=False) and not entry.name.startswith((".", *own)):
            yield from _folders_under(Path(entry.path), depth - 1)
