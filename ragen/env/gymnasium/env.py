"""The Gymnasium adapter."""

import dataclasses
import numbers
import random
from collections.abc import Mapping
from typing import Any

import numpy as np

from ragen.env.base import Action, BaseEnv, Mode, StepResult
from ragen.env.gymnasium.ansi import plain_text
from ragen.env.gymnasium.config import GymnasiumEnvConfig
from ragen.env.gymnasium.making import make, read, traits_of
from ragen.env.gymnasium.planner import plan
from ragen.env.gymnasium.spaces import MAX_LISTED, Actions
from ragen.env.holdout import draw_task
from ragen.seeds import derive_seed, given_or_random


class GymnasiumEnv(BaseEnv):
    """Pays the rewards of the environment that it wraps, and ends when that terminates or is truncated."""

    config: GymnasiumEnvConfig

    def __init__(self, config: GymnasiumEnvConfig | None = None) -> None:
        config = config or GymnasiumEnvConfig()
        self._traits = traits_of(config)
        self._env = make(config, self._traits.uses_ansi)
        self._actions = Actions(self._env.action_space, config.action_lookup)
        # With its actions named in the config, an unknown one costs the format penalty, as in other environments.
        super().__init__(dataclasses.replace(config, action_lookup=self._actions.names or None))
        self.reset(seed=0)

    def reset(self, seed: int | None = None, mode: Mode | None = None) -> str:
        seed = given_or_random(seed)
        self._key = draw_task(self._start, str, seed, mode)
        return self.render()

    def _start(self, seed: int) -> str:
        """Returns the task's key."""
        self._observe(*self._env.reset(seed=seed if 0 <= seed < 2**32 else derive_seed("gymnasium", seed) % 2**32))
        self._return, self._over, self._won = 0.0, False, False
        return self._shown if self._traits.has_many_starts else f"{self.config.id} seed {seed}"

    def _observe(self, value: Any, info: dict[str, Any]) -> None:
        self._value, self._shown = value, read(self._env, value)
        mask = info.get("action_mask", value.get("action_mask") if isinstance(value, Mapping) else None)
        ids = self._actions.ids
        self._allowed = [ids[at] for at in np.flatnonzero(mask)] if ids and mask is not None else None

    def seed_episode(self, seed: int) -> None:
        self._env.unwrapped.np_random = np.random.default_rng(derive_seed("gymnasium chance", seed))

    def step(self, action: Action) -> StepResult:
        chosen = None if self._over else self._actions.read(action)
        if chosen is None:
            info: dict[str, Any] = {"success": self._won, "action_is_valid": False, "action_is_effective": False}
            return self.render(), 0.0 if self._over else self.config.invalid_action_reward, self._over, info
        is_valid, before = self._allowed is None or chosen in self._allowed, repr(self._value)
        value, reward, terminated, truncated, theirs = self._env.step(chosen)
        self._observe(value, theirs)
        self._return += float(reward)
        self._over = bool(terminated or truncated)
        self._won = self._over and self._is_win(float(reward), bool(terminated), theirs)
        info = {key: item for key, item in theirs.items() if isinstance(item, numbers.Real | np.bool_)} | {
            "success": self._won,
            "action_is_valid": is_valid,
            "action_is_effective": repr(value) != before or self._over,
            "terminated": bool(terminated),
            "truncated": bool(truncated),
        }
        return self.render(), float(reward), self._over, info

    def _is_win(self, reward: float, terminated: bool, info: dict[str, Any]) -> bool:
        if self.config.min_return is not None:
            return self._return >= self.config.min_return
        if self.config.info_key is not None:
            return bool(info.get(self.config.info_key))
        return self.config.is_win(reward, terminated)

    def render(self) -> str:
        text = plain_text(self._shown, self.config.color_vocab) if self._traits.uses_ansi else self._shown
        allowed = self.legal_actions() if self._allowed is not None and not self._over else []
        return f"{text}\nAllowed now: {', '.join(allowed)}" if allowed else text

    def legend(self) -> str:
        places = "Rows and columns count the picture's characters, from 0 at its top left. "
        return (places if self._traits.uses_ansi and "\x1b" in self._shown else "") + self._actions.describe()

    def legal_actions(self) -> list[str]:
        """Those that the action mask allows. Empty where there are too many to list."""
        ids = self._allowed or self._actions.ids
        return list(map(self._actions.name, ids)) if len(ids) <= MAX_LISTED else []

    def sample_action(self, rng: random.Random) -> str:
        return self._actions.name(rng.choice(self._allowed)) if self._allowed else self._actions.sample(rng)

    def task_key(self) -> str:
        return self._key

    def solve(self) -> list[str] | None:
        """None also where there is no table `P` to plan with. With chance, ask again after each action."""
        if self._over:
            return [] if self._won else None
        env, table = self._env, getattr(self._env.unwrapped, "P", None)
        is_state = env.observation_space is env.unwrapped.observation_space and isinstance(
            self._value, numbers.Integral
        )
        if not (isinstance(table, Mapping) and is_state and env.action_space is env.unwrapped.action_space):
            return None
        actions = plan(table, int(self._value), self.config.is_win)
        return None if actions is None else list(map(self._actions.name, actions))

    def close(self) -> None:
        self._env.close()


if __name__ == "__main__":
    from ragen.env.play import play

    play("Taxi")
