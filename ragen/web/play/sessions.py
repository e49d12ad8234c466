"""The games that are open. Each has a thread of its own, so that a slow environment holds up nothing else."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from ragen.errors import RagenError
from ragen.web.play.catalogue import Catalogue
from ragen.web.play.match import Match, MoveRefused, Result
from ragen.web.play.saves import GameStore, SavedGame

MAX_OPEN = 8


class _Ask(NamedTuple):
    task: asyncio.Task[None]
    since: float


class AwaitedReplies:
    """The replies that models are writing for one game, by seat. Use it only from the event loop.

    They outlive the request that asked for them. So two tabs wait for the same reply, no request stays open for as
    long as a server hangs, and a failure is kept until a request has reported it.
    """

    def __init__(self) -> None:
        self._asks: dict[str, _Ask] = {}

    def seats(self) -> set[str]:
        return set(self._asks)

    def seconds_by_seat(self) -> dict[str, int]:
        """How long each seat has been waited for."""
        return {seat: round(time.monotonic() - ask.since) for seat, ask in self._asks.items()}

    def start(self, seats: Sequence[str], asking: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(asking)
        task.add_done_callback(self._forget_unless_failed)
        self._asks |= dict.fromkeys(seats, _Ask(task, time.monotonic()))

    async def wait(self, seconds: float | None) -> None:
        """Wait for all of them, or at most for `seconds`. Then raise the first failure, if there is one."""
        if tasks := [ask.task for ask in self._asks.values()]:
            await asyncio.wait(tasks, timeout=seconds)
        finished = [task for task in tasks if task.done() and not task.cancelled()]
        self._forget(finished)
        for task in finished:
            task.result()

    def cancel(self, seats: Iterable[str] | None = None) -> None:
        """Give up on the replies for `seats`, or on all. Seats that were asked together are given up together."""
        tasks = [self._asks[seat].task for seat in (self._asks if seats is None else seats) if seat in self._asks]
        self._forget(tasks)
        for task in tasks:
            task.cancel()

    def _forget_unless_failed(self, task: asyncio.Task[None]) -> None:
        if task.cancelled() or task.exception() is None:
            self._forget([task])

    def _forget(self, tasks: Sequence[asyncio.Task[None]]) -> None:
        self._asks = {seat: ask for seat, ask in self._asks.items() if ask.task not in tasks}


class GameSession:
    """Runs the requests for one game, one at a time, on the game's own thread.

    The saved file is the source of truth. The `Match` in memory is a cache, dropped whenever the two may differ.
    """

    def __init__(self, name: str, saves: GameStore, catalogue: Catalogue) -> None:
        self.name = name
        self.open_requests = 0
        self.awaited = AwaitedReplies()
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
        self.awaited.cancel()

    def close(self, wait: bool = False) -> None:
        self.awaited.cancel()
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
