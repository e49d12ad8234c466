import asyncio

import pytest

from ragen.engine.batching import BatchingEngine
from ragen.engine.interface import Request, Sampling
from ragen.rollout import Reply, as_ids


def play(deterministic, turns, replicas=1, failure=None):
    """Episode i makes turns[i] requests, and later episodes are quicker between them. Returns the batches."""
    batches = [[] for _ in range(replicas)]

    def replica(seen):
        async def decode(requests, drain):
            if failure:
                raise failure
            seen.append([request.episode for request in requests.values()])
            return {key: Reply([request.episode]) for key, request in requests.items()}

        return decode

    engine = BatchingEngine([replica(seen) for seen in batches], deterministic)

    async def episode(number):
        for _ in range(turns[number]):
            for _ in range(10 * (len(turns) - number)):
                await asyncio.sleep(0)
            reply = await engine.generate(Request(as_ids([0]), Sampling(1), 0, episode=number, group=number // 2))
            assert reply.tokens == [number]
        engine.leave()

    async def everyone():
        engine.join(len(turns))
        await asyncio.wait_for(asyncio.gather(*map(episode, range(len(turns)))), 60)

    asyncio.run(everyone())
    return batches


def test_a_deterministic_batch_holds_every_live_episode_in_order():
    assert play(True, [3, 1, 0, 2]) == [[[0, 1, 3], [0, 3], [0]]]


def test_a_group_stays_on_one_replica():
    assert play(True, [2, 1, 1, 2], replicas=2) == [[[0, 1], [0]], [[2, 3], [3]]]


def test_otherwise_no_episode_waits_for_a_slower_one():
    assert play(False, [1, 1, 1]) == [[[2], [1], [0]]]


@pytest.mark.parametrize("deterministic", [True, False])
def test_a_failing_replica_fails_its_requests(deterministic):
    with pytest.raises(MemoryError):
        play(deterministic, [1, 1], failure=MemoryError())
