"""A user's reward function, which scores a whole episode in place of its environment."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ragen.errors import ConfigError
from ragen.llm_agent.env_state import is_number
from ragen.plugins import load_object
from ragen.rollout import Episode
from ragen.settings.schema import Config


@dataclass(frozen=True)
class RewardItem:
    episode: Episode

    @property
    def non_tensor_batch(self) -> dict[str, Any]:
        """The episode as the original RAGEN's reward functions read it. `response` is all its replies, one a line."""
        episode = self.episode
        response = "\n".join(turn.text for turn in episode.turns)
        return {"response": response, "tag": episode.tag, "env_ids": episode.id, "group_ids": episode.group}


def load_reward_function(config: Config) -> Callable[[Episode], float] | None:
    source = config.custom_reward_function
    if source.path is None:
        return None
    function = load_object(f"{source.path}:{source.name}")
    if not callable(function):
        raise ConfigError(f"custom_reward_function.name should name a function, but {source.name} is {function!r:.60}.")

    def score(episode: Episode) -> float:
        result = function(RewardItem(episode))
        value = result.get("score") if isinstance(result, dict) else result
        if not is_number(value):
            raise ValueError(f"{source.name} returned {result!r:.80}, not a finite number or a dict with a 'score'")
        if isinstance(result, dict):
            episode.metrics |= {str(key): float(extra) for key, extra in result.items() if is_number(extra)}
        return float(value)

    return score
