"""The folder that the viewer serves. Every file is reached through it, so nothing outside can be."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ragen.env.base import Mode
from ragen.errors import RagenError
from ragen.tracking.episodes import IMAGES
from ragen.tracking.reading import find_evaluations, find_runs, is_evaluation, is_run


class NotFound(RagenError):
    """There is no such thing in the folder."""


class Library:
    """The folder given to `ragen ui`: one run, or a tree of runs and evaluations. No path may lead outside it."""

    def __init__(self, folder: Path) -> None:
        self.root = folder.resolve()
        self._base = self.root.parent if is_run(self.root) else self.root
        """Names start here, so that a run that is served alone has one too."""

    def runs(self) -> list["ServedRun"]:
        return [ServedRun(self, self._name_of(path), path) for path in find_runs(self.root)]

    def evaluations(self) -> list["ServedEvaluation"]:
        files = find_evaluations(self.root)
        return [ServedEvaluation(self, self._name_of(file), file.parent, file.stem) for file in files]

    def run(self, name: str) -> "ServedRun":
        path = self.inside(self._base / name)
        if is_evaluation(path):
            raise NotFound(f"{name} is an evaluation, and only a run has curves or a league.")
        if not is_run(path):
            kind = "evaluation" if name.endswith(".jsonl") else "run"
            raise NotFound(f"There is no {kind} named '{name}' in this folder. It may have been moved or removed.")
        return ServedRun(self, name, path)

    def run_or_evaluation(self, name: str) -> "ServedRun":
        file = self.inside(self._base / name)
        return ServedEvaluation(self, name, file.parent, file.stem) if is_evaluation(file) else self.run(name)

    def inside(self, path: Path) -> Path:
        """`path` with its links resolved. A relative one starts at the folder."""
        try:
            resolved = (self.root / path).resolve()
        except (OSError, ValueError, RuntimeError):  # a NUL in the name, or a loop of links
            resolved = None
        if resolved is None or not resolved.is_relative_to(self.root):
            raise NotFound(f"{path.name!r} leads out of the folder that is served. Serve a folder that holds it.")
        return resolved

    def _name_of(self, path: Path) -> str:
        return path.relative_to(self._base).as_posix()


class StepFiles(NamedTuple):
    """Where one step's episodes are stored, as names for `ServedRun.file`."""

    episodes: str
    tokens: str
    games: str
    images: str


@dataclass(frozen=True)
class ServedRun:
    """A run in the library. `name` is its path from there, which is how pages and routes refer to it."""

    library: Library
    name: str
    path: Path

    def file(self, name: str) -> Path:
        """One of the run's files, which is there and can be read to its end."""
        if not (file := self.library.inside(self.path / name)).is_file():
            raise NotFound(f"{self.name} has no {name}.")
        return file

    def config_file(self) -> Path:
        return self.file("config.yaml")

    def tokenizer_file(self) -> Path:
        return self.file("tokenizer.json")

    def step_files(self, mode: Mode, step: int) -> StepFiles:
        stem = f"{mode}_step_{step}"
        names = f"episodes/{stem}.jsonl", f"episodes/{stem}.safetensors", f"games/{stem}.jsonl"
        return StepFiles(*names, f"episodes/{IMAGES}")

    def saved_steps(self, mode: Mode) -> list[int]:
        try:
            names = os.listdir(self.library.inside(self.path / "episodes"))  # noqa: PTH208 - several times faster
        except (OSError, NotFound):
            return []
        matches = map(re.compile(rf"{mode}_step_(\d+)\.jsonl").fullmatch, names)
        return sorted(int(match[1]) for match in matches if match)


@dataclass(frozen=True)
class ServedEvaluation(ServedRun):
    """What one `ragen eval` wrote: the files in `path` that start with `stem`.

    It reads as a run whose only episodes are a validation at step 0, so every page of episodes serves it too.
    """

    stem: str

    def config_file(self) -> Path:
        return self.file(f"{self.stem}.config.yaml")

    def tokenizer_file(self) -> Path:
        return self.file(f"{self.stem}.tokenizer.json")

    def step_files(self, mode: Mode, step: int) -> StepFiles:
        if step not in self.saved_steps(mode):
            raise NotFound(f"{self.name} is an evaluation. Its episodes have mode=val and step=0.")
        return StepFiles(f"{self.stem}.jsonl", f"{self.stem}.safetensors", f"{self.stem}.games.jsonl", IMAGES)

    def saved_steps(self, mode: Mode) -> list[int]:
        return [0] if mode == "val" else []


def stamp(file: Path) -> tuple[Path, int, float]:
    """A cache key that changes when the file does."""
    status = file.stat()
    return file, status.st_size, status.st_mtime
