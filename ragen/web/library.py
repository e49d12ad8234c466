"""The folder that the viewer serves. Every file is reached through it, so nothing outside can be."""

from dataclasses import dataclass
from pathlib import Path

from ragen.errors import RagenError
from ragen.tracking.reading import find_runs, is_run


class NotFound(RagenError):
    """There is no such thing in the folder."""


class Library:
    """The folder given to `ragen ui`: one run, or a tree of them. It refuses any path that leads outside."""

    def __init__(self, folder: Path) -> None:
        self.root = folder.resolve()
        self._base = self.root.parent if is_run(self.root) else self.root
        """Names start here, so that a run that is served alone has one too."""

    def runs(self) -> list["ServedRun"]:
        return [ServedRun(self, path.relative_to(self._base).as_posix(), path) for path in find_runs(self.root)]

    def run(self, name: str) -> "ServedRun":
        path = self.inside(self._base / name)
        if not is_run(path):
            raise NotFound(f"There is no run named '{name}' in this folder. It may have been moved or removed.")
        return ServedRun(self, name, path)

    def inside(self, path: Path) -> Path:
        """`path` with its links resolved. A relative one starts at the folder."""
        try:
            resolved = (self.root / path).resolve()
        except (OSError, ValueError, RuntimeError):  # a NUL in the name, or a loop of links
            resolved = None
        if resolved is None or not resolved.is_relative_to(self.root):
            raise NotFound(f"{path.name!r} leads out of the folder that is served. Serve a folder that holds it.")
        return resolved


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
