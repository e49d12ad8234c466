"""The agent proxy: one coroutine per episode, passing turns between an engine and an environment."""

import contextlib
import functools
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any

from ragen.engine.interface import Engine, Request, RequestFailed
from ragen.errors import RagenError
from ragen.llm_agent.actors.pool import ActorPool
from ragen.llm_agent.containment import contained
from ragen.llm_agent.ctx_manager import ContextManager
from ragen.llm_agent.env_state import EnvState
from ragen.llm_agent.es_manager import Draw, EnvStateManager
from ragen.llm_agent.event_loop import EventLoop, Result, all_or_none
from ragen.llm_agent.pipeline import Pipeline
from ragen.rollout import Episode, Group
from ragen.seeds import derive_seed, seeded_globals
from ragen.settings.schema import Config

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

SAMPLE_REQUESTS = 4


class LLMAgentProxy:
    def __init__(self, config: Config, engine: Engine, tokenizer: "PreTrainedTokenizerBase | None") -> None:
        self.config = config
        self.engine = engine
        self.step = 0
        """Training rollouts so far."""
        self.actors = ActorPool(config)
        self.train_es_manager = EnvStateManager(config, "train", self.actors)
        self.val_es_manager = EnvStateManager(config, "val", self.actors)
        self.train_ctx_manager = ContextManager(config, tokenizer, "train")
        self.val_ctx_manager = ContextManager(config, tokenizer, "val")
        self.sample_requests: dict[int, Request] = {}
        """A few recent requests of training that left the model a choice, to probe the engine with."""
        self._loop = EventLoop()
        self._pipeline: Pipeline | None = None

    def rollout(self, val: bool = False) -> list[Group]:
        """Play the next training batch, or the validation batch."""
        if val:
            # Validation draws the same random numbers every time, so evaluating a checkpoint repeats its score.
            return self._rollout(self.val_es_manager, stream="val")
        self.step += 1
        if self._pipeline:
            return self._gather(self._pipeline.take())
        self.train_es_manager.avoid.update(self.val_es_manager.task_keys.values())
        return self._rollout(self.train_es_manager, stream=self.step)

    def play_ahead(self, through: int) -> None:
        """Start the training batches up to that step in the background. `rollout` then returns them in order."""
        self.train_es_manager.avoid.update(self.val_es_manager.task_keys.values())
        if self._pipeline is None:
            self.val_es_manager.close_envs()  # they were built in this thread, and some work in no other
            self._pipeline = Pipeline(self.train_es_manager, self._loop, self._reset_and_play)
        self._pipeline.fill(self.step, through)

    def cancel(self) -> None:
        """Give up on the batches that are being played ahead."""
        if self._pipeline:
            self._pipeline.cancel()

    def run(self, coroutine: Coroutine[Any, Any, Result]) -> Result:
        """Run `coroutine` on the loop that the engine is used from, which is the same for the proxy's whole life."""
        return self._loop.run(coroutine)

    def close(self) -> None:
        with contextlib.closing(self.actors):
            self._loop.close()
            if self._pipeline is not None:
                self._pipeline.close()
            self.train_es_manager.close()
            self.val_es_manager.close()

    def _rollout(self, envs: EnvStateManager, stream: int | str) -> list[Group]:
        if self._pipeline is not None:  # only the loop may call environments now, or two calls could meet
            self.run(self._reset_and_play(envs, envs.draw(), stream))
            return self._gather(envs)
        with seeded_globals(derive_seed(self.config.trainer.seed, stream)):
            envs.reset()
            self.run(self._play_all(envs, stream))
            return self._gather(envs)

    def _gather(self, envs: EnvStateManager) -> list[Group]:
        episodes = envs.get_rollout_states()
        check_usable(episodes, self.config)
        return self._contexts_of(envs).formulate_rollouts(episodes)

    def _contexts_of(self, envs: EnvStateManager) -> ContextManager:
        return self.train_ctx_manager if envs.mode == "train" else self.val_ctx_manager

    async def _reset_and_play(self, envs: EnvStateManager, draw: Draw, stream: int | str) -> None:
        await envs.reset_async(draw)
        await self._play_all(envs, stream)

    async def _play_all(self, envs: EnvStateManager, stream: int | str) -> None:
        live = len(envs.states)

        async def play(state: EnvState) -> None:
            nonlocal live
            await self._play(state, envs, stream)
            live -= 1
            self.engine.leave()

        self.engine.join(live)
        try:
            await all_or_none(map(play, envs.states))
        finally:
            for _ in range(live):  # those that failed, or were cancelled before they began
                self.engine.leave()

    async def _play(self, state: EnvState, envs: EnvStateManager, stream: int | str) -> None:
        episode, contexts = state.episode, self._contexts_of(envs)
        # A user's parser may fail or hang. Ours are not timed, which in the background takes a second thread.
        timed = any(":" in parser.type for parser in self.config.parsers_of(episode.tag))
        while episode.outcome is None:
            seed = derive_seed(self.config.trainer.seed, stream, episode.id, len(episode.turns))
            if (request := contexts.get_lm_inputs(state, seed)) is None:
                await envs.end_async(state, "overflow")
                break
            try:
                reply = await self.engine.generate(request)
            except RequestFailed as failure:
                await envs.end_async(state, failure.outcome, str(failure))
                break
            if envs.mode == "train" and any(reply.sampled):
                self.sample_requests[episode.group % SAMPLE_REQUESTS] = request
            read = functools.partial(contexts.get_env_inputs, request=request, reply=reply)
            if turn := contained(state, read, timed):
                await envs.step_async(state, turn)


def check_usable(episodes: list[Episode], config: Config) -> None:
    failed = [episode for episode in episodes if episode.outcome == "error"]
    if len(failed) > len(episodes) / 2:
        raise RagenError(
            f"{len(failed)} of {len(episodes)} episodes failed. "
            f"The first was {failed[0].tag} with seed {failed[0].seed}: {failed[0].error}"
        )
    if not any(episode.turns for episode in episodes):
        if refused := next((episode.error for episode in episodes if episode.error), None):
            raise RagenError(f"No episode got a reply to its first prompt. {refused}")
        rollout = config.actor_rollout_ref.rollout
        raise RagenError(
            f"No first prompt leaves room for a reply of {rollout.response_length} tokens within "
            f"{rollout.max_model_len}. Raise actor_rollout_ref.rollout.max_model_len, or lower response_length."
        )


if __name__ == "__main__":
    from ragen.cli import eval_main

    eval_main()
