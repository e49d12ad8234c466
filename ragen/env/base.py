"""The base classes of environments.

An environment needs `reset`, `step` and `render`. These optional methods are used when present:

    reset(seed, mode)     `mode` is "train" or "val", whose tasks never overlap; None draws from all tasks
    task_key()            text that identifies the current task by content, for holding it out
    task_name()           the same where training and validation share their tasks, so that none is scored twice
    legal_actions()       the actions allowed now, as text, for constrained decoding and the random baseline
    sample_action(rng)    a random legal action, where there are too many to list
    solve()               actions that win from the current state, or None where it knows none
    fewest_actions()      no task is won in fewer, so a run whose budget is smaller warns
    seed_episode(seed)    called after `reset` with a seed that differs within a group, for private chance
    episode_metrics()     called when the episode ends: numbers about the whole of it, such as whether it was a draw
    fork()                a copy that plays on without changing this one, for best-of-N. By default, a deep copy

A step's `info` may also hold `rewards`, `followed` and `move`, as in `ragen.env.multi_agent`, the home of games.
"""

import numbers
from abc import ABC, abstractmethod
from typing import Any, Literal

Mode = Literal["train", "val"]
Action = str | int
StepResult = tuple[str, float, bool, dict[str, Any]]


class BaseEnv(ABC):
    """The rules of a game for one agent.

    `reset(seed)` starts a task, `render()` gives the text that the model sees, and `step(action)` plays one action and
    returns its reward. An instance plays one episode at a time and is reused for later ones. Many instances run side by
    side, so each keeps a random generator of its own, and a seed must always give the same task.
    """

    def __init__(self, config: Any = None) -> None:
        self.config = config

    @abstractmethod
    def reset(self, seed: int | None = None) -> str:
        """Start the task that `seed` stands for, and return its first observation."""

    @abstractmethod
    def step(self, action: Any) -> StepResult:
        """Play one action, and return `(observation, reward, done, info)`.

        `info["success"]` marks a win. It and `done` must be a bool, 0 or 1. The numbers in `info`, such as
        `action_is_valid`, become metrics, averaged over the turns.
        """

    @abstractmethod
    def render(self) -> str:
        """The current observation, which is the text or images that the model sees. Rendering changes nothing."""

    def legend(self) -> str:
        """How to read an observation, for the prompt. By default it explains `config.grid_vocab`, if there is one."""
        vocab = getattr(self.config, "grid_vocab", None)
        return "Symbols: " + ", ".join(f"{symbol} {meaning}" for symbol, meaning in vocab.items()) if vocab else ""

    def close(self) -> None:
        """Release what the environment holds."""


class BaseDiscreteActionEnv(BaseEnv):
    """An environment with named actions. `step` receives an action's id, or its name in any letter case."""

    def action_names(self) -> dict[int, str]:
        """The name of each action id, as in `{1: "Left", 2: "Right"}`. By default this is `config.action_lookup`."""
        return getattr(self.config, "action_lookup", None) or {}

    def get_all_actions(self) -> list[int]:
        return list(self.action_names())

    def legal_actions(self) -> list[str]:
        """The names of the actions that are allowed now. By default, all of them."""
        names = self.action_names()
        return [names.get(action, str(action)) for action in self.get_all_actions()]

    def action_id(self, action: Action) -> int | None:
        """The id of an action given by id or by name, or None if there is no such action."""
        if not isinstance(action, str):
            is_id = isinstance(action, numbers.Integral) and not isinstance(action, bool)
            return int(action) if is_id and action in self.get_all_actions() else None
        names = self.action_names() or {number: str(number) for number in self.get_all_actions()}
        return find_action(names, action)


class BaseLanguageBasedEnv(BaseEnv):
    """An environment whose actions are free text."""


def find_action(names: dict[int, str], text: str) -> int | None:
    """The id whose name is `text`, ignoring letter case and surrounding space."""
    wanted = text.strip().casefold()
    return next((number for number, name in names.items() if name.casefold() == wanted), None)
