"""Shares requests between servers, and gives one that fails a cooldown.

There are no health checks. A server that is new, or whose cooldown is over, gets one real request, and its full share
once that succeeds. So a wrong key costs one request, and a dead server delays one at a time.
"""

import asyncio
import random
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ragen.engine.interface import RequestFailed

FIRST_COOLDOWN_S = 1.0
LONGEST_COOLDOWN_S = 30.0


@dataclass(eq=False)
class PooledServer:
    max_concurrency: int
    active: int = 0
    has_answered: bool = False
    failures: int = 0
    """Cooldowns since its last answer."""
    failing_since: float = 0.0
    failed_at: float = 0.0
    cooldown_until: float = 0.0
    last_error: str = ""

    def has_room(self, now: float) -> bool:
        trusted = self.has_answered and not self.failures
        return now >= self.cooldown_until and self.active < (self.max_concurrency if trusted else 1)


class _Waiter(NamedTuple):
    granted: "asyncio.Future[PooledServer]"
    failed_on: Collection[PooledServer]


class ServerPool:
    def __init__(self, servers: Sequence[PooledServer], outage_timeout_s: float) -> None:
        self.servers = servers
        self._outage_timeout_s = outage_timeout_s
        self._waiters: list[_Waiter] = []
        self._timer: asyncio.TimerHandle | None = None
        self._jitter = random.Random()

    async def acquire(self, failed_on: Collection[PooledServer] = ()) -> PooledServer:
        """A slot on the least loaded server, in order of arrival. Give it back with `release`."""
        granted: asyncio.Future[PooledServer] = asyncio.get_running_loop().create_future()
        self._waiters.append(_Waiter(granted, failed_on))
        self._dispatch()
        try:
            return await granted
        except asyncio.CancelledError:
            if granted.done() and not granted.cancelled() and granted.exception() is None:
                self.release(granted.result())
            raise

    def release(self, server: PooledServer) -> None:
        server.active -= 1
        self._dispatch()

    def answered(self, server: PooledServer) -> None:
        """A cooldown that has begun stays, because this may answer a request from before a rate limit."""
        server.has_answered, server.failures = True, 0

    def cool_down(self, server: PooledServer, sent_at: float, last_error: str, asked: float | None) -> None:
        """Send it nothing for as long as it `asked`, or else for twice as long as the last time."""
        now = time.monotonic()
        if sent_at >= server.failed_at or not server.failures:  # requests that were out together fail together
            server.failing_since = server.failing_since if server.failures else now
            server.failures, server.failed_at = server.failures + 1, now
        backoff = min(FIRST_COOLDOWN_S * 2 ** min(server.failures - 1, 16), LONGEST_COOLDOWN_S) * self._jitter.uniform(
            0.5, 1
        )
        server.cooldown_until = max(server.cooldown_until, now + (asked or backoff))
        server.last_error = last_error

    def _dispatch(self) -> None:
        now = time.monotonic()
        waiting = [waiter for waiter in self._waiters if not waiter.granted.done()]
        if self._is_out(now):
            for waiter in waiting:
                waiter.granted.set_exception(RequestFailed(self._outage()))
        for waiter in waiting:
            if not (free := [server for server in self.servers if server.has_room(now)]):
                break
            # A retry waits for a working server that has not failed it, where there is one.
            others = [
                s for s in self.servers if s not in waiter.failed_on and not s.failures and now >= s.cooldown_until
            ]
            if choices := [server for server in free if server not in waiter.failed_on or not others]:
                server = min(
                    choices, key=lambda server: (server.active / server.max_concurrency, -server.max_concurrency)
                )
                server.active += 1
                waiter.granted.set_result(server)
        self._waiters = [waiter for waiter in waiting if not waiter.granted.done()]
        self._wake_after_next_cooldown(now)

    def _is_out(self, now: float) -> bool:
        """Whether every server is cooling down, and the first will come back only after the outage timeout."""
        back = min(server.cooldown_until for server in self.servers)
        since = max(server.failing_since for server in self.servers)
        return back > now and back - since > self._outage_timeout_s

    def _outage(self) -> str:
        errors = " ".join(server.last_error for server in self.servers)
        return f"No server can answer within api.outage_timeout_s ({self._outage_timeout_s:g} s). {errors}"

    def _wake_after_next_cooldown(self, now: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        cooldowns = [server.cooldown_until - now for server in self.servers if server.cooldown_until > now]
        if self._waiters and cooldowns:
            self._timer = self._waiters[0].granted.get_loop().call_later(min(cooldowns), self._dispatch)
