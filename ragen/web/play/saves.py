"""The files of `<folder>/play/`: one for each game, and the exports."""

import contextlib
import json
import os
import re
import time
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ragen.errors import DataError, RagenError
from ragen.tracking.atomic_writes import write_atomically
from ragen.tracking.reading import json_object
from ragen.web.library import Library, NotFound
from ragen.web.play.record import FORMAT_VERSION, Record

_NAME = re.compile(r"\w[\w-]{0,99}", re.ASCII)


def new_name() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"


class Saves:
    def __init__(self, library: Library) -> None:
        self._library = library

    def game_file(self, name: str) -> Path:
        return self._file("play", name, ".json")

    def export_file(self, name: str) -> Path:
        return self._file("play/exports", name, ".jsonl")

    def stamp(self, name: str) -> tuple[int, int]:
        """It changes whenever the game is written, by this server or by another."""
        status = self._existing(name).stat()
        return status.st_ino, status.st_mtime_ns

    def read(self, name: str) -> Record:
        content = json_object(self._existing(name).read_bytes())
        if content is None:
            raise _damaged(name, "it is not whole JSON")
        if content.get("format_version") != FORMAT_VERSION:
            if isinstance(content.get("format_version"), int):
                raise DataError(f"play/{name}.json is from a newer RAGEN. Upgrade to open it.")
            raise _damaged(name, "it has no format_version")
        try:
            record = Record.model_validate(content)
        except ValidationError as error:
            problem = error.errors()[0]
            raise _damaged(name, f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None
        if record.setup.seat not in record.setup.players:
            raise _damaged(name, "its own seat has no player")
        return record

    def write(self, name: str, record: Record) -> None:
        save(self.game_file(name), json.dumps(record.model_dump()))

    def remove(self, name: str, version: int | None) -> None:
        """With `version`, only if that is still the game's."""
        if version is not None and self.read(name).version != version:
            raise RagenError("The game has moved on since this page showed it, so it was kept. Reload the page.")
        self._existing(name).unlink()

    def listing(self) -> list[dict[str, Any]]:
        """The latest first."""
        entries = []
        for file in self._library.inside(Path("play")).glob("*.json"):
            with contextlib.suppress(NotFound, FileNotFoundError):  # no game's name, or just removed
                entries.append(self._entry(file.stem))
        return sorted(entries, key=lambda entry: -entry["saved"])

    def _entry(self, name: str) -> dict[str, Any]:
        entry = {"id": name, "saved": self._existing(name).stat().st_mtime}
        try:
            record = self.read(name)
            return entry | record.model_dump(include={"setup", "summary"}) | {"version": record.version}
        except (DataError, PermissionError) as error:
            return entry | {"damaged": str(error)}

    def _existing(self, name: str) -> Path:
        if not (file := self.game_file(name)).is_file():
            raise NotFound(f"There is no saved game {name}. It may have been deleted.")
        return file

    def _file(self, folder: str, name: str, suffix: str) -> Path:
        if not _NAME.fullmatch(name):
            raise NotFound("A saved game or an export has only letters, digits, - and _ in its name.")
        return self._library.inside(Path(folder, name + suffix))


def save(file: Path, text: str) -> None:
    try:
        write_atomically(file, text.encode())
    except OSError as error:
        raise RagenError(
            f"Cannot write to {file.parent}: {error.strerror}. Nothing has changed. Make it writable, and try again."
        ) from None


def _damaged(name: str, cause: str) -> DataError:
    return DataError(f"play/{name}.json is damaged ({cause}). Restore the file, or delete the game.")
