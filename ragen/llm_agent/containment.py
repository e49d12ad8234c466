"""A fault or a hang in a user's code costs its episode, or its game. A bad setting or file still stops the run."""

import contextlib
import functools
import logging
from collections.abc import Callable
from typing import TypeVar

from ragen.errors import RagenError, describe_fault
from ragen.llm_agent.actors.host import EnvFault
from ragen.llm_agent.env_state import Slot
from ragen.llm_agent.time_limit import Result, TimedOut, call_within

log = logging.getLogger(__name__)
State = TypeVar("State", bound=Slot)


def contained(state: State, action: Callable[[State], Result], timed: bool = True) -> Result | None:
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
    state.slot.end("error", fault)
    discard_env(state.slot)
    return None


def with_env(state: State, action: Callable[[State], Result]) -> Result | None:
    """`contained`, for what calls the environment. An actor's calls are timed there, so that queueing is no hang."""
    return contained(state, action, timed=not state.tag.actors)


def discard_env(state: Slot) -> None:
    env, state.env = state.env, None
    if env is None:
        return
    with contextlib.suppress(Exception, TimedOut):  # it may be broken, or have no close()
        call_within(state.tag.timeout_s, env.close)
