"""Saved games, and the files of `<folder>/play/` that hold them and their exports."""

import contextlib
import itertools
import json
import os
import re
import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ragen.env.base import Mode
from ragen.errors import DataError, RagenError
from ragen.rollout import Context, FinishReason, Outcome, Reply, TextCompletion, ToolCall, Turn
from ragen.seeds import derive_seed
from ragen.tracking.atomic_writes import write_atomically
from ragen.tracking.reading import json_object
from ragen.web.library import Library, NotFound

FORMAT_VERSION = 2
PERSON = "person"
UNKNOWN = "unknown"
"""Who made a move, where a game of format 1 shows only that it was not the bot that holds the seat now."""
ALONE = ""
"""The seat of an environment that has only one."""
MAX_ITEMS = 1_000
"""Of a game's seats, and of a turn's actions, orders or messages."""

Seed = Annotated[int, Field(ge=0, lt=2**53)]


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class GameSetup(StrictModel):
    """What is chosen before a game. It holds only names that `Catalogue` offers, never code or a path."""

    config: str = ""
    """Empty for the tag's preset, `file` for that of --config-name, or `run:NAME`."""
    tag: str
    seed: Seed
    split: Mode = "train"
    attempt: Seed = 0
    horizon: int | None = None
    seat: str = ALONE
    """The one that the page shows, and whose turns are exported."""
    players: dict[str, str] = {ALONE: PERSON}
    """Who holds each seat now: `person`, `bot:NAME`, `checkpoint:RUN/FOLDER`, `api:NAME` or `server:ADDRESS MODEL`."""

    @property
    def player(self) -> str:
        return self.players[self.seat]


class SavedMove(StrictModel):
    """One turn as it was read, so that no model and no tokenizer is needed to play it again."""

    seat: str
    player: str | None = None
    """Who made it. Format 1 did not say, and `Match` works it out as it replays such a game."""
    saw: str
    """A digest of the observation."""
    text: str
    actions: list[str]
    penalty: float = 0.0
    feedback: str = ""
    notes: list[str] = []
    tool_calls: list[ToolCall] = []
    finish_reason: FinishReason = "stop"
    tokens: list[int] = []
    """A checkpoint's, which its later contexts hold unchanged."""

    @classmethod
    def of(cls, seat: str, player: str, observation: str, turn: Turn) -> Self:
        fields = {name: getattr(turn, name) for name in ("text", "actions", "penalty", "feedback", "notes")}
        fields |= {"finish_reason": turn.reply.finish_reason, "tokens": turn.reply.tokens}
        return cls(seat=seat, player=player, saw=digest(observation), tool_calls=turn.tool_calls, **fields)

    def turn(self, observation: str, player: str) -> Turn:
        """The turn for the history of `player`, who holds the seat now. Another's tokens would mean nothing to it."""
        tokens = self.tokens if player == self.player else []
        reply = Reply(finish_reason=self.finish_reason, written=None if tokens else TextCompletion("", self.text))
        for token in tokens:
            reply.append(token)
        calls = [ToolCall(**asdict(call)) for call in self.tool_calls]
        read = self.model_dump(include={"text", "actions", "penalty", "feedback", "notes"})
        return Turn(Context.of([]), reply, observation, tool_calls=calls, **read)


class GameSummary(StrictModel):
    """For the list of games, which replays none."""

    turns: int = 0
    reward: float = 0.0
    outcome: Outcome | None = None
    result: Literal["win", "draw", "loss"] | None = None


class SavedGame(StrictModel):
    """A game as it is stored: its setup and every move so far. Replaying the moves gives the position."""

    format_version: int = FORMAT_VERSION
    setup: GameSetup
    moves: list[SavedMove] = []
    taken_back: list[SavedMove] = []
    """Replies that forfeited the game, and were withdrawn so that it could go on."""
    held: list[str] = []
    """The actions of a turn that the person has begun."""
    overflowed: bool = False
    """The watched model's context left no room for a reply."""
    revision: int = 0
    """Counts what the page's own seat has done. A request that names an older one is refused."""
    version: int = 0
    """It grows with every change to the game, so it tells whether a page has seen the game as it is now."""
    summary: GameSummary = GameSummary()

    def played_by(self) -> dict[str, list[dict[str, Any]]]:
        """For each seat, those who have held it in order, each with its count of moves. The last holds it now."""
        seats = {}
        for seat, present in self.setup.players.items():
            makers = [move.player or present for move in self.moves if move.seat == seat]
            counts = [(player, len(list(moves))) for player, moves in itertools.groupby(makers)]
            counts += [] if makers[-1:] == [present] else [(present, 0)]
            seats[seat] = [{"player": player, "moves": count} for player, count in counts]
        return seats


def digest(observation: str) -> str:
    return f"{derive_seed(observation):016x}"


_NAME = re.compile(r"\w[\w-]{0,99}", re.ASCII)


def new_name() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"


class GameStore:
    """Reads and writes the saved games of a library, by name."""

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

    def read(self, name: str) -> SavedGame:
        content = json_object(self._existing(name).read_bytes())
        if content is None:
            raise _damaged(name, "it is not whole JSON")
        if content.get("format_version") not in range(1, FORMAT_VERSION + 1):
            if isinstance(content.get("format_version"), int):
                raise DataError(f"play/{name}.json is from a newer RAGEN. Upgrade to open it.")
            raise _damaged(name, "it has no format_version")
        try:
            record = SavedGame.model_validate(content)
        except ValidationError as error:
            problem = error.errors()[0]
            raise _damaged(name, f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None
        if record.setup.seat not in record.setup.players:
            raise _damaged(name, "its own seat has no player")
        if record.format_version == 1:  # the file stays as it is until the game goes on
            record.format_version = FORMAT_VERSION
            record.version = len(record.moves) + record.revision + record.overflowed
        return record

    def write(self, name: str, record: SavedGame) -> None:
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
            return (
                entry | record.model_dump(include={"setup", "summary", "version"}) | {"played_by": record.played_by()}
            )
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
