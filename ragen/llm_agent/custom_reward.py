"""A user's reward function, which scores a whole episode in place of its environment."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ragen.errors import ConfigError
from ragen.llm_agent.env_calls import is_number, metrics_in
from ragen.plugins import check_callable, load_object
from ragen.rollout import Episode
from ragen.settings.schema import Config

DEFAULT_NAME = "compute_score"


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
        if source.name != DEFAULT_NAME:
            raise ConfigError(f"Set custom_reward_function.path to the file that defines {source.name}.")
        return None
    # The name may follow the path, as it does for other plug-ins.
    reference = source.path if re.search(r":\w+$", source.path) else f"{source.path}:{source.name}"
    function = load_object(reference)
    check_callable(function, reference, "item")

    def score(episode: Episode) -> float:
        result = function(RewardItem(episode))
        value = result.get("score") if isinstance(result, dict) else result
        if not is_number(value):
            raise ValueError(f"{reference} returned {result!r:.80}, not a finite float or a dict with one as 'score'")
        if isinstance(result, dict):
            episode.metrics |= metrics_in(result)
        return float(value)

    return score
