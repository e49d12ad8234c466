"""The rollout loop: one coroutine for each environment, which asks whichever of its agents are due to reply."""

import functools
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ragen.engine.interface import Engine, Request, RequestFailed
from ragen.env.base import Mode
from ragen.llm_agent.ctx_manager import ContextManager
from ragen.llm_agent.env_state import EnvInstance, EnvState
from ragen.llm_agent.es_manager import EnvStateManager
from ragen.llm_agent.event_loop import Result, all_or_none
from ragen.llm_agent.fault_isolation import isolated_call
from ragen.llm_agent.games.players import API, BOT
from ragen.llm_agent.games.state import Seat
from ragen.rollout import LEARNER, Outcome, Turn
from ragen.seeds import derive_seed

SAMPLE_REQUESTS = 4


class PolicyClient(NamedTuple):
    """What writes a player's replies."""

    engine: Engine
    contexts: ContextManager


class _NoReply(NamedTuple):
    outcome: Outcome
    error: str | None = None

    def of(self, agent: EnvState) -> "_NoReply":
        """The learner is not to be trained on a game that lacks its end because another player ran out of room."""
        if self.outcome != "overflow" or agent.player == LEARNER:
            return self
        advice = self.error or "Raise actor_rollout_ref.rollout.max_model_len."
        return _NoReply("error", f"The context of {agent.player} grew too long. {advice}")


@dataclass
class AgentLoop:
    """Plays a batch that has been reset. An environment with one seat is the simple case of a game."""

    envs: EnvStateManager
    client: PolicyClient
    api_client: Callable[[str, Mode], PolicyClient]
    stream: int | str
    sample_requests: dict[int, Request]

    async def __call__(self) -> None:
        self.client.engine.join(1)
        try:
            await self._side_by_side([functools.partial(self._play, instance) for instance in self.envs.instances])
        finally:
            self.client.engine.leave()

    async def _play(self, instance: EnvInstance) -> None:
        while agents := instance.waiting():
            sampled = await self._sample(agents)
            turns = sampled and await self.envs.choose_async(agents, sampled)
            for agent, turn in zip(agents, turns or (), strict=False):
                if instance.episode.outcome is None:
                    await self.envs.step_async(agent, turn)

    async def _sample(self, agents: Sequence[EnvState]) -> list[list[Turn]] | None:
        """Each agent's replies, or None where one could not be had, which ends the episode."""
        turns: list[list[Turn]] = [[] for _ in agents]
        asked = []
        for place, agent in enumerate(agents):
            if isinstance(agent, Seat) and agent.player.startswith(BOT):
                turns[place] += filter(None, [await self.envs.bot_turn_async(agent, agent.player.removeprefix(BOT))])
            else:
                asked += [(place, number) for number in range(self._replies_wanted(agent))]
        jobs = [functools.partial(self._reply, agents[place], number) for place, number in asked]
        for (place, _), reply in zip(asked, await self._side_by_side(jobs), strict=True):
            if isinstance(reply, _NoReply):
                await self.envs.end_async(agents[place], *reply.of(agents[place]))
                return None
            turns[place].append(reply)
        return turns if all(turns) else None

    def _replies_wanted(self, agent: EnvState) -> int:
        return self.envs.config.replies_per_decision if agent.is_trained else 1

    async def _reply(self, agent: EnvState, candidate: int) -> Turn | _NoReply:
        episode, config = agent.episode, self.envs.config
        engine, contexts = (
            self.api_client(agent.player, self.envs.mode) if agent.player.startswith(API) else self.client
        )
        seed = derive_seed(config.trainer.seed, self.stream, episode.id, len(episode.turns))
        request = contexts.get_lm_inputs(agent, derive_seed(seed, candidate) if candidate else seed)
        if request is None:
            return _NoReply("overflow")
        try:
            reply = await engine.generate(request)
        except RequestFailed as failure:
            return _NoReply(failure.outcome, str(failure))
        if agent.is_trained and any(reply.sampled):
            self.sample_requests[episode.group % SAMPLE_REQUESTS] = request
        # A user's parser may fail or hang. Ours are not timed, which in the background takes a second thread.
        timed = any(":" in parser.type for parser in config.parsers_of(episode.tag))
        read = functools.partial(contexts.get_env_inputs, request=request, reply=reply)
        return isolated_call(agent, read, timed) or _NoReply("error")

    async def _side_by_side(self, jobs: Sequence[Callable[[], Coroutine[Any, Any, Result]]]) -> list[Result]:
        """Run `jobs` at once, while the engine counts each as one that may ask. The last hands its place back."""
        if len(jobs) < 2:
            return [await job() for job in jobs]
        engine, extra = self.client.engine, len(jobs) - 1

        async def run(job: Callable[[], Coroutine[Any, Any, Result]]) -> Result:
            nonlocal extra
            result = await job()
            if extra:
                extra -= 1
                engine.leave()
            return result

        engine.join(extra)
        try:
            return await all_or_none(map(run, jobs))
        finally:
            for _ in range(extra):  # those that failed, or were cancelled before they began
                engine.leave()
