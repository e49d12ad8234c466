import asyncio
import time

import pytest

from ragen.engine.api.pool import PooledServer, ServerPool


def working(*slots):
    return ServerPool([PooledServer(count, has_answered=True) for count in slots], outage_timeout_s=600)


def test_load_follows_each_servers_limit_and_the_rest_wait_in_order():
    async def scenario():
        pool = working(2, 6)
        small, large = pool.servers
        for _ in range(4):
            await pool.acquire()
        assert (small.active, large.active) == (1, 3)
        for _ in range(4):
            await pool.acquire()
        first, second = (asyncio.create_task(pool.acquire()) for _ in range(2))
        await asyncio.sleep(0)
        pool.release(small)
        assert await first is small and not second.done() and (small.active, large.active) == (2, 6)

    asyncio.run(scenario())


def test_a_retry_waits_for_another_server_and_holds_nobody_up():
    async def scenario():
        pool = working(1, 1)
        busy = await pool.acquire()
        [failed] = set(pool.servers) - {busy}
        retry = asyncio.create_task(pool.acquire([failed]))
        await asyncio.sleep(0)
        assert await pool.acquire() is failed
        pool.release(busy)
        assert await retry is busy

    asyncio.run(scenario())


@pytest.mark.parametrize("granted_first", [False, True])
def test_a_cancelled_request_leaves_no_slot_taken(granted_first):
    async def scenario():
        pool = working(1)
        server = await pool.acquire()
        waiting = asyncio.create_task(pool.acquire())
        await asyncio.sleep(0)
        steps = [waiting.cancel, lambda: pool.release(server)]
        for step in reversed(steps) if granted_first else steps:
            step()
        await asyncio.wait([waiting])
        assert server.active == 0

    asyncio.run(scenario())


def test_cooldowns_double_up_to_a_limit_and_a_burst_of_failures_counts_once(monkeypatch):
    now = 100.0
    monkeypatch.setattr(time, "monotonic", lambda: now)
    pool = working(8)
    [server] = pool.servers
    for longest in (1, 2, 4, 8, 16, 30, 30):
        sent_at, now = now, now + 0.1
        for _ in range(8):
            pool.cool_down(server, sent_at, "down", None)
        assert longest / 2 <= server.cooldown_until - now <= longest
        now = server.cooldown_until
