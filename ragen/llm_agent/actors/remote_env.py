"""An environment that lives in an actor, and outlives the actor's process."""

import contextlib
import itertools
import random
from collections.abc import Callable
from typing import Any, TypeVar

from ragen.errors import RagenError
from ragen.llm_agent import env_calls
from ragen.llm_agent.actors.actor import Actor, ActorDied
from ragen.llm_agent.actors.host import EnvFault
from ragen.llm_agent.games import game_calls
from ragen.llm_agent.time_limit import TimedOut
from ragen.llm_agent.warm_up import reach_start

Result = TypeVar("Result")

_RESETS = reach_start, env_calls.name_task
_REPLAYED = reach_start, env_calls.seed_episode, env_calls.act, env_calls.look, game_calls.act, game_calls.look
_numbers = itertools.count()


class RemoteEnv:
    """It records its episode's calls. When another episode takes the process down, it repeats them in the next one."""

    def __init__(self, actor: Actor) -> None:
        self.actor = actor
        self._number = next(_numbers)
        self._built_in: int | None = None  # a generation of the actor
        self._samples_actions = False
        self._record: list[tuple[Callable[..., Any], tuple[Any, ...], Any]] = []

    def apply(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """`function(env, *arguments)`, in the actor."""
        with self.actor.lock:
            if function in _RESETS:
                self._record = []
            try:
                result: Result = self._apply(function, arguments)
            except ActorDied:  # a lost node or the kernel may have ended it, so it takes a second death to lay blame
                result = self._apply(function, arguments)
            if function in _REPLAYED:
                self._record.append((function, arguments, result))
            return result

    @property
    def sample_action(self) -> Callable[[random.Random], str]:
        """There only if the environment has it."""
        if not self._samples_actions:
            raise AttributeError("sample_action")
        return self._sample_action

    def close(self) -> None:
        """Returns at once, since the caller may be the loop that every episode runs on."""
        self.actor.queue.submit(self._close)

    def _apply(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        if self._built_in != self.actor.generation:
            self._build()
        return self.actor.call("apply", self._number, function, arguments)

    def _build(self) -> None:
        self._samples_actions = self.actor.call("build", self._number)
        self._built_in = self.actor.generation
        for function, arguments, result in self._record:
            if self.actor.call("apply", self._number, function, arguments) != result:
                raise EnvFault(
                    "its actor was replaced, and the same seed and actions then led to another state. "
                    "`ragen check-env` finds where an environment does not follow its seed."
                )

    def _sample_action(self, rng: random.Random) -> str:
        action, state = self.apply(env_calls.sample_action, rng)
        rng.setstate(state)
        return action

    def _close(self) -> None:
        with self.actor.lock, contextlib.suppress(EnvFault, TimedOut, RagenError):
            if self._built_in == self.actor.generation:
                self.actor.call("close", self._number)
