"""Everything that a rollout asks of an environment, as functions that run where it lives: here, or in a Ray actor."""

import functools
import inspect
import math
import numbers
import random
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from ragen.env.base import Action, BaseDiscreteActionEnv, BaseEnv, Mode, find_action


class Sight(NamedTuple):
    observation: str
    legend: str
    legal_actions: tuple[str, ...]


@dataclass
class Acted:
    """What came of a turn's actions."""

    known: int
    """How many of them the environment knew."""
    rewards: list[float] = field(default_factory=list)
    """One for each action that ran."""
    done: bool = False
    info: dict[str, Any] = field(default_factory=dict, compare=False)


def start(env: Any, seed: int, mode: Mode, chance_seed: int) -> None:
    reset_env(env, seed, mode)
    if hasattr(env, "seed_episode"):
        env.seed_episode(chance_seed)


def name_task(env: Any, seed: int, mode: Mode) -> tuple[str, bool] | None:
    """The key of the seed's task, and whether the environment splits its tasks itself. None if it has no keys."""
    if not hasattr(env, "task_key"):
        return None
    reset_env(env, seed, mode)
    return str(env.task_key()), takes_mode(env)


def act(env: Any, texts: list[str], budget: int) -> Acted:
    """Run the known actions in order, until the budget is spent or the environment is done."""
    actions = [action for text in texts if (action := _resolve(env, text)) is not None]
    acted = Acted(len(actions))
    for action in actions[:budget]:
        reward, acted.done, info = _checked(env.step(action))
        acted.rewards.append(reward)
        acted.info |= info
        if acted.done:
            break
    return acted


def look(env: Any) -> Sight:
    observation = env.render()
    if not isinstance(observation, str):
        raise TypeError(f"render() returned {type(observation).__name__}, but observations must be text")
    legal = env.legal_actions() if hasattr(env, "legal_actions") else _action_lookup(env).values()
    legend = env.legend() if hasattr(env, "legend") else BaseEnv.legend(env) if hasattr(env, "config") else ""
    return Sight(observation, legend, tuple(map(str, legal or ())))


def episode_metrics(env: Any) -> dict[str, float]:
    metrics = env.episode_metrics() if hasattr(env, "episode_metrics") else {}
    return {str(name): float(value) for name, value in metrics.items() if is_number(value)}


def solution(env: Any) -> list[str]:
    plan = env.solve() if hasattr(env, "solve") else None
    if isinstance(plan, str):
        raise TypeError(f"solve() must return a list of actions, but returned {plan!r:.80}")
    names = env.action_names() if isinstance(env, BaseDiscreteActionEnv) else _action_lookup(env)
    return [str(names.get(action, action)) for action in plan or ()]


def sample_action(env: Any, rng: random.Random) -> tuple[str, tuple[Any, ...]]:
    """An action, and the state that drawing it left the generator in."""
    return str(env.sample_action(rng)), rng.getstate()


def takes_mode(env: Any) -> bool:
    """Whether `reset` has a parameter named `mode`, and so splits its tasks itself."""
    return _has_mode_parameter(env.__class__)


def reset_env(env: Any, seed: int, mode: Mode) -> None:
    if takes_mode(env):
        env.reset(seed=seed, mode=mode)
    else:
        env.reset(seed=seed)


def is_number(value: Any) -> TypeGuard[float]:
    return isinstance(value, numbers.Real | np.bool_) and math.isfinite(value)


@functools.cache
def _has_mode_parameter(env_class: Any) -> bool:
    return "mode" in inspect.signature(env_class.reset).parameters


def _action_lookup(env: Any) -> dict[int, str]:
    return getattr(getattr(env, "config", None), "action_lookup", None) or {}


def _resolve(env: Any, text: str) -> Action | None:
    """What `step` gets for an action's text: its id where actions are named, and None if it is unknown."""
    if isinstance(env, BaseDiscreteActionEnv):
        return env.action_id(text)
    names = _action_lookup(env)
    return find_action(names, text) if names else text


def _checked(result: Any) -> tuple[float, bool, dict[str, Any]]:
    if not isinstance(result, tuple | list) or len(result) != 4:
        raise TypeError(f"step() must return (observation, reward, done, info), but returned {result!r:.80}")
    _, reward, done, info = result
    if not is_number(reward):
        raise ValueError(f"step() returned the reward {reward!r:.80}, but it must be a finite number")
    if not isinstance(info, dict):
        raise TypeError(f"step() returned the info {info!r:.80}, but it must be a dict")
    return float(reward), bool(done), info
