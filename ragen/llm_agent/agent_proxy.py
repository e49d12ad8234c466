"""The agent proxy: one coroutine per episode, passing turns between an engine and an environment."""

import functools
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any

from ragen.engine.interface import Engine, RequestFailed
from ragen.errors import RagenError
from ragen.llm_agent.ctx_manager import ContextManager
from ragen.llm_agent.env_state import EnvState
from ragen.llm_agent.es_manager import EnvStateManager, contained
from ragen.llm_agent.event_loop import EventLoop, Result, all_or_none
from ragen.rollout import Episode, Group
from ragen.seeds import derive_seed, seeded_globals
from ragen.settings.schema import Config

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


class LLMAgentProxy:
    def __init__(self, config: Config, engine: Engine, tokenizer: "PreTrainedTokenizerBase") -> None:
        self.config = config
        self.engine = engine
        self.step = 0
        """Training rollouts so far."""
        self.train_es_manager = EnvStateManager(config, "train")
        self.val_es_manager = EnvStateManager(config, "val")
        self.train_ctx_manager = ContextManager(config, tokenizer, "train")
        self.val_ctx_manager = ContextManager(config, tokenizer, "val")
        self._loop = EventLoop()

    def rollout(self, val: bool = False) -> list[Group]:
        """Play the next training batch, or the validation batch."""
        if val:
            # Validation draws the same random numbers every time, so evaluating a checkpoint repeats its score.
            return self._rollout(self.val_es_manager, self.val_ctx_manager, stream="val")
        self.step += 1
        self.train_es_manager.avoid.update(self.val_es_manager.task_keys.values())
        return self._rollout(self.train_es_manager, self.train_ctx_manager, stream=self.step)

    def run(self, coroutine: Coroutine[Any, Any, Result]) -> Result:
        """Run `coroutine` on the loop that the engine is used from, which is the same for the proxy's whole life."""
        return self._loop.run(coroutine)

    def close(self) -> None:
        self._loop.close()
        self.train_es_manager.close()
        self.val_es_manager.close()

    def _rollout(self, envs: EnvStateManager, contexts: ContextManager, stream: int | str) -> list[Group]:
        async def play_all(states: list[EnvState]) -> None:
            self.engine.join(len(states))
            await all_or_none(self._play(state, envs, contexts, stream) for state in states)

        with seeded_globals(derive_seed(self.config.trainer.seed, stream)):
            self.run(play_all(envs.reset()))
            episodes = envs.get_rollout_states()
        check_usable(episodes, self.config)
        return contexts.formulate_rollouts(episodes)

    async def _play(self, state: EnvState, envs: EnvStateManager, contexts: ContextManager, stream: int | str) -> None:
        episode = state.episode
        try:
            while episode.outcome is None:
                seed = derive_seed(self.config.trainer.seed, stream, episode.id, len(episode.turns))
                if (request := contexts.get_lm_inputs(state, seed)) is None:
                    contained(state, lambda state: state.end("overflow"))
                    break
                reply = await self.engine.generate(request)
                read = functools.partial(contexts.get_env_inputs, request=request, reply=reply)
                if turn := contained(state, read):  # a user's parser may fail
                    await envs.step_async(state, turn)
        except RequestFailed as failure:
            contained(state, functools.partial(EnvState.end, outcome=failure.outcome, error=str(failure)))
        finally:
            self.engine.leave()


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
