import asyncio

import pytest

from ragen.engine.interface import Request, Sampling
from ragen.rollout import as_ids
from ragen.workers.group import start_workers
from ragen.workers.hardware import choose_hardware
from tests.support import small_config


@pytest.mark.large
@pytest.mark.parametrize("lag", [0, 1])
def test_a_cancelled_rollout_frees_its_worker(tmp_path, lag):
    """The replies would take hours, so the calls that follow them end only if the worker drops them."""
    config = small_config("trainer={launcher: ray, worker_timeout_s: 90}", f"trainer.max_lag={lag}")

    def request(length):
        return Request(as_ids([1, 2, 3]), Sampling(length), seed=0)

    async def interrupted(engine):
        engine.join(1)
        await engine.generate(request(2))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(engine.generate(request(500_000)), 1)
        return await engine.generate(request(3))

    with start_workers(config, choose_hardware(config, training=True)) as workers:
        workers.wait_until_loaded()
        assert len(asyncio.run(interrupted(workers.engine)).tokens) == 3
        workers.save(tmp_path)
    assert (tmp_path / "actor" / "model.safetensors").is_file()
