"""One environment and its episode: runs a turn's actions, and records what the agent is shown next."""

import functools
import inspect
import math
import numbers
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from ragen.env.base import Action, BaseDiscreteActionEnv, BaseEnv, Mode, find_action
from ragen.rollout import Episode, Outcome, Turn
from ragen.settings.schema import Config
from ragen.settings.schema.agent import TagConfig


class View(NamedTuple):
    """What the agent is told before a turn."""

    turn: int
    observation: str
    legend: str
    legal_actions: tuple[str, ...]
    """Empty where the environment does not list them."""
    actions_left: int
    last_reward: float
    warning: str
    """What was wrong with the last reply, if anything."""


@dataclass
class EnvState:
    env: Any
    episode: Episode
    config: Config = field(repr=False)
    views: list[View] = field(default_factory=list)
    """One for each answer so far, and one for the next."""
    replies: list[list[Turn]] = field(default_factory=list)
    """For each view, the turns made on seeing it: any that call tools, then the answer."""
    actions_taken: int = 0

    @property
    def tag(self) -> TagConfig:
        return self.config.custom_envs[self.episode.tag]

    def tool_calls_left(self, turns: list[Turn]) -> int:
        """After `turns`, which were made on one view."""
        return max(0, self.config.agent_proxy.max_tool_calls - sum(len(turn.tool_calls) for turn in turns))

    def start(self, mode: Mode, chance_seed: int) -> None:
        reset_env(self.env, self.episode.seed, mode)
        if hasattr(self.env, "seed_episode"):
            self.env.seed_episode(chance_seed)
        self._observe(last_reward=0.0, warning="")

    def play(self, turn: Turn) -> None:
        """Run the turn's known actions in order, until the budget is spent or the environment is done."""
        self.episode.turns.append(turn)
        self.replies[-1].append(turn)
        if turn.tool_calls:
            return
        actions = [action for text in turn.actions if (action := self._resolve(text)) is not None]
        if not actions or len(actions) < len(turn.actions):
            turn.penalty += self.config.es_manager.format_penalty
        done = False
        for action in actions[: self.tag.max_actions_per_traj - self.actions_taken]:
            reward, done, info = _checked(self.env.step(action))
            self.actions_taken += 1
            turn.reward += reward
            turn.info |= info
            if done:
                break
        proxy = self.config.agent_proxy
        if done or self.actions_taken == self.tag.max_actions_per_traj or (proxy.end_on_no_action and not actions):
            self.end("success" if done and turn.info.get("success") else "failure")
        elif len(self.views) == proxy.max_turn:
            self.end("max_turn")
        else:
            self._observe(turn.reward, self._warning(turn, idle=not actions))

    def end(self, outcome: Outcome, error: str | None = None) -> None:
        """Close the episode. Each numeric `info` key becomes a metric: its sum over the answers, per answer."""
        episode = self.episode
        if episode.outcome == "error":  # a call that was given up on has returned after all
            return
        episode.outcome, episode.error = outcome, error
        answers = [turn for turn in episode.turns if not turn.tool_calls]
        for turn in answers:
            for key, value in turn.info.items():
                if is_number(value):
                    episode.metrics[str(key)] = episode.metrics.get(str(key), 0.0) + float(value) / len(answers)
        if outcome != "error" and hasattr(self.env, "episode_metrics"):
            episode.metrics |= {str(k): float(v) for k, v in self.env.episode_metrics().items() if is_number(v)}
        if self.config.tools_of(episode.tag):
            calls = [call for turn in episode.turns for call in turn.tool_calls]
            episode.metrics |= {"tool_calls": float(len(calls)), "tool_failures": float(sum(c.failed for c in calls))}
        episode.metrics |= {"success": float(outcome == "success"), "num_actions": float(self.actions_taken)}

    def solution(self) -> list[str]:
        """The plan of `solve()`, as a model would write it. Empty where there is none."""
        plan = self.env.solve() if hasattr(self.env, "solve") else None
        if isinstance(plan, str):
            raise TypeError(f"solve() must return a list of actions, but returned {plan!r:.80}")
        names = self.env.action_names() if isinstance(self.env, BaseDiscreteActionEnv) else _action_lookup(self.env)
        return [str(names.get(action, action)) for action in plan or ()]

    def _resolve(self, text: str) -> Action | None:
        """What `step` gets for an action's text: its id where actions are named, and None if it is unknown."""
        if isinstance(self.env, BaseDiscreteActionEnv):
            return self.env.action_id(text)
        names = _action_lookup(self.env)
        return find_action(names, text) if names else text

    def _warning(self, turn: Turn, idle: bool) -> str:
        prompts = self.config.ctx_manager.prompts
        if not turn.actions and turn.reply.finish_reason == "length":
            return prompts.cut_off
        return turn.feedback or (prompts.warning if idle else "")

    def _observe(self, last_reward: float, warning: str) -> None:
        env = self.env
        observation = env.render()
        if not isinstance(observation, str):
            raise TypeError(f"render() returned {type(observation).__name__}, but observations must be text")
        legal = env.legal_actions() if hasattr(env, "legal_actions") else _action_lookup(env).values()
        legend = env.legend() if hasattr(env, "legend") else BaseEnv.legend(env) if hasattr(env, "config") else ""
        left = self.tag.max_actions_per_traj - self.actions_taken
        number = len(self.views) + 1
        self.views.append(View(number, observation, legend, tuple(map(str, legal or ())), left, last_reward, warning))
        self.replies.append([])


def takes_mode(env: Any) -> bool:
    """Whether `reset` has a parameter named `mode`, and so splits its tasks itself."""
    return _has_mode_parameter(env.__class__)


def reset_env(env: Any, seed: int, mode: Mode) -> None:
    if takes_mode(env):
        env.reset(seed=seed, mode=mode)
    else:
        env.reset(seed=seed)


@functools.cache
def _has_mode_parameter(env_class: Any) -> bool:
    return "mode" in inspect.signature(env_class.reset).parameters


def _action_lookup(env: Any) -> dict[int, str]:
    return getattr(getattr(env, "config", None), "action_lookup", None) or {}


def is_number(value: Any) -> TypeGuard[float]:
    return isinstance(value, numbers.Real | np.bool_) and math.isfinite(value)


def _checked(result: Any) -> tuple[float, bool, dict[str, Any]]:
    if not isinstance(result, tuple | list) or len(result) != 4:
        raise TypeError(f"step() must return (observation, reward, done, info), but returned {result!r:.80}")
    _, reward, done, info = result
    if not is_number(reward):
        raise ValueError(f"step() returned the reward {reward!r:.80}, but it must be a finite number")
    if not isinstance(info, dict):
        raise TypeError(f"step() returned the info {info!r:.80}, but it must be a dict")
    return float(reward), bool(done), info
