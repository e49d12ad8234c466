"""The built-in engine, whose decoders live in the workers."""

import asyncio
import functools

from ragen.engine.batching import BatchingEngine
from ragen.engine.gate import Gate
from ragen.engine.interface import Request
from ragen.rollout import Reply
from ragen.settings.schema import Config
from ragen.workers.hardware import Hardware
from ragen.workers.launcher import Launcher
from ragen.workers.rollout_backends import BackendContext, CallAll, RolloutBackend


class BuiltInBackend(RolloutBackend):
    engine: Gate

    def __init__(self, config: Config, hardware: Hardware, launcher: Launcher, call_all: CallAll) -> None:
        self._call_all = call_all
        self._overlaps = config.trainer.max_lag > 0
        deterministic = config.trainer.deterministic
        if deterministic is None:
            deterministic = hardware.device == "cpu" and not self._overlaps
        self.engine = Gate(engine_in_workers(launcher, hardware.ranks, deterministic))

    def publish(self, version: int) -> None:
        with self.engine.closed():
            self._call_all("publish_weights", version)
            self._call_all("check_published", version)

    def free_cache(self) -> None:
        if not self._overlaps:  # or else other batches are still using it
            self._call_all("free_cache")


def build(context: BackendContext) -> BuiltInBackend:
    return BuiltInBackend(context.config, context.hardware, context.launcher, context.call_all)


def engine_in_workers(launcher: Launcher, ranks: int, deterministic: bool) -> BatchingEngine:
    async def decode(rank: int, requests: dict[int, Request], drain: bool) -> dict[int, Reply]:
        call = launcher.submit(rank, "generate", requests, drain)
        try:
            return await asyncio.wrap_future(call)
        except asyncio.CancelledError:  # or the checkpoint of a run that is stopping would wait for every reply
            launcher.cancel(call)
            raise

    return BatchingEngine([functools.partial(decode, rank) for rank in range(ranks)], deterministic)
