"""The `torch` backend: the built-in engine, whose decoders live in the workers."""

import asyncio
import functools

from ragen.engine.batching import BatchingEngine
from ragen.engine.gate import Gate
from ragen.engine.interface import Request
from ragen.rollout import Reply
from ragen.workers.rollout_backends import BackendContext, RolloutBackend

DECODES_IN_WORKERS = True


class BuiltInBackend(RolloutBackend):
    engine: Gate
    can_reload = True

    def __init__(self, context: BackendContext) -> None:
        self._call_all = context.call_all
        self._overlaps = context.config.trainer.max_lag > 0
        deterministic = context.config.trainer.deterministic
        if deterministic is None:
            deterministic = context.hardware.device == "cpu" and not self._overlaps
        self.engine = Gate(engine_in_workers(context, deterministic))

    def publish(self, version: int) -> None:
        with self.engine.closed():
            self._call_all("publish_weights", version)
            self._call_all("check_published", version)

    def free_cache(self) -> None:
        if not self._overlaps:  # with lag, later batches are still using it
            self._call_all("free_cache")


def engine_in_workers(context: BackendContext, deterministic: bool = False) -> BatchingEngine:
    """An engine that calls `Worker.generate`. Other backends use it for the opponents that they cannot hold."""
    launcher, ranks = context.launcher, context.hardware.ranks

    async def decode(rank: int, requests: dict[int, Request], drain: bool) -> dict[int, Reply]:
        call = launcher.submit(rank, "generate", requests, drain)
        try:
            return await asyncio.wrap_future(call)
        except asyncio.CancelledError:  # or the checkpoint of a run that is stopping would wait for every reply
            launcher.cancel(call)
            raise

    return BatchingEngine([functools.partial(decode, rank) for rank in range(ranks)], deterministic)


build = BuiltInBackend
