"""An exception or a hang in a user's code ends only its episode, or its game. A `RagenError` still stops the run."""

import contextlib
import functools
import logging
from collections.abc import Callable
from typing import TypeVar

from ragen.errors import RagenError, describe_fault
from ragen.llm_agent.actors.host import EnvFault
from ragen.llm_agent.env_state import EnvInstance
from ragen.llm_agent.time_limit import Result, TimedOut, call_within

log = logging.getLogger(__name__)
State = TypeVar("State", bound=EnvInstance)


def isolated_call(state: State, action: Callable[[State], Result], timed: bool = True) -> Result | None:
    """Return `action(state)`. If it raises or passes the tag's `timeout_s`, end the episode and return None."""
    episode, limit = state.episode, state.tag.timeout_s
    try:
        return call_within(limit if timed else None, functools.partial(action, state))
    except RagenError:
        raise
    except TimedOut as place:
        fault = (
            f"still running after {limit:g} s ({place}). If it needs longer, raise custom_envs.{episode.tag}.timeout_s."
        )
        log.warning("%s with seed %d was %s", episode.tag, episode.seed, fault)  # at once: more waits may follow
    except EnvFault as error:
        fault = str(error)
    except (Exception, SystemExit) as error:
        fault = describe_fault(error)
    state.instance.end("error", fault)
    discard_env(state.instance)
    return None


def with_env(state: State, action: Callable[[State], Result]) -> Result | None:
    """`isolated_call` for an action that calls the environment. A Ray actor has a time limit of its own."""
    return isolated_call(state, action, timed=not state.tag.actors)


def discard_env(state: EnvInstance) -> None:
    env, state.env = state.env, None
    if env is None:
        return
    with contextlib.suppress(Exception, TimedOut):  # it may be broken, or have no close()
        call_within(state.tag.timeout_s, env.close)
