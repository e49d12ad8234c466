"""The games that are open. Each has a thread of its own, so that a slow environment holds up nothing else."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from ragen.errors import RagenError
from ragen.web.play.catalogue import Catalogue
from ragen.web.play.match import Match, MoveRefused, Result
from ragen.web.play.saves import GameStore, SavedGame

MAX_OPEN = 8


class GameSession:
    """Runs the requests for one game, one at a time, on the game's own thread.

    The saved file is the source of truth. The `Match` in memory is a cache, dropped whenever the two may differ.
    """

    def __init__(self, name: str, saves: GameStore, catalogue: Catalogue) -> None:
        self.name = name
        self.open_requests = 0
        self.generating = asyncio.Lock()
        """Held while models write, so that two tabs do not ask for the same reply."""
        self._saves, self._catalogue = saves, catalogue
        self._thread = ThreadPoolExecutor(1, f"game {name}")
        self._match: Match | None = None
        self._stamp: tuple[int, int] | None = None

    async def begin(self, record: SavedGame) -> None:
        await asyncio.wrap_future(self._thread.submit(self._begin, record))

    async def do(self, action: Callable[[Match], Result]) -> Result:
        """Whatever `action` changes is saved before it returns. If it fails, nothing has changed."""
        return await asyncio.wrap_future(self._thread.submit(self._do, action))

    async def delete(self, version: int | None) -> None:
        await asyncio.wrap_future(self._thread.submit(self._saves.remove, self.name, version))

    def close(self, wait: bool = False) -> None:
        self._thread.submit(self._drop)
        self._thread.shutdown(wait)

    def _begin(self, record: SavedGame) -> None:
        with self._dropped_on_failure():
            match = self._open(record)
            match.play_bots()
            self._save(match)

    def _do(self, action: Callable[[Match], Result]) -> Result:
        with self._dropped_on_failure():
            match, stamp = self._match, self._saves.stamp(self.name)
            if match is None or stamp != self._stamp:
                match, self._stamp = self._open(self._saves.read(self.name)), stamp
            before = match.record.version
            result = action(match)
            if match.record.version != before:
                if self._saves.stamp(self.name) != stamp:  # an action can take long, and two viewers can share a folder
                    raise RagenError("Another viewer has just played in this game, so that move was not played.")
                self._save(match)
            return result

    def _open(self, record: SavedGame) -> Match:
        self._drop()
        self._match = Match(record, self._catalogue.config(record.setup.config, record.setup.tag))
        return self._match

    def _save(self, match: Match) -> None:
        match.record.summary = match.summary()
        self._saves.write(self.name, match.record)
        self._stamp = self._saves.stamp(self.name)

    def _drop(self) -> None:
        match, self._match = self._match, None
        if match is not None:
            match.close()

    @contextlib.contextmanager
    def _dropped_on_failure(self) -> Iterator[None]:
        try:
            yield
        except MoveRefused:
            raise
        except BaseException:
            self._drop()
            raise


class GameSessions:
    """The open sessions. Beyond `MAX_OPEN` idle ones, the oldest is closed. Use it only from the event loop."""

    def __init__(self, saves: GameStore, catalogue: Catalogue) -> None:
        self._saves, self._catalogue = saves, catalogue
        self._open: dict[str, GameSession] = {}  # the least recently used is first

    @contextlib.contextmanager
    def visit(self, name: str) -> Iterator[GameSession]:
        session = self._open.pop(name) if name in self._open else GameSession(name, self._saves, self._catalogue)
        self._open[name] = session
        session.open_requests += 1
        try:
            yield session
        finally:
            session.open_requests -= 1
            for idle in [other for other in self._open.values() if not other.open_requests][:-MAX_OPEN]:
                self._open.pop(idle.name).close()

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close(wait=True)
