"""Mixes the parts of the reward that an environment gives. That needs no model, so every command does it."""

import logging
from collections.abc import Sequence

from ragen.algo.rewards import mix_rewards
from ragen.errors import suggest
from ragen.llm_agent.scores import by_tag
from ragen.rollout import Episode, Group
from ragen.settings.schema import Config
from ragen.settings.schema.rewards import ENV, ENV_ALONE, MODEL_PARTS

log = logging.getLogger(__name__)


class RewardMix:
    def __init__(self, config: Config, training: bool) -> None:
        self._config = config
        self._training = training
        self._checked: set[str] = set()

    def apply(self, groups: Sequence[Group]) -> None:
        """Where only a model's parts have a weight, the environment's own reward stands until training adds them."""
        for tag, tagged in by_tag(groups).items():
            episodes = [episode for group in tagged for episode in group.played_episodes]
            weights = self._config.reward_weights_of(tag)
            if weights != ENV_ALONE:
                known = {name: weight for name, weight in weights.items() if name not in MODEL_PARTS}
                mix_rewards(episodes, known or ENV_ALONE)
            for episode in episodes:
                record_parts(episode)
            if episodes and tag not in self._checked:
                self._checked.add(tag)
                self._check(tag, episodes)

    def _check(self, tag: str, episodes: Sequence[Episode]) -> None:
        """A missing part is no error, since an environment may name one only when it is earned."""
        weights = self._config.reward_weights_of(tag)
        known = {ENV, *MODEL_PARTS, *(name for e in episodes for turn in e.turns for name in turn.reward_parts)}
        for name in (name for name in weights if name not in known):
            key = f"{self._config.reward_weights_key(tag)}.{name}"
            log.warning("%s has no effect so far: no turn of %s has that part. %s", key, tag, suggest(name, known))
        for name in (name for name in weights if name in MODEL_PARTS and not self._training):
            log.warning("Only training computes %s, so the rewards of %s leave it out.", name, tag)


def record_parts(episode: Episode) -> None:
    """Make a metric of each part's sum over the episode, before its weight."""
    for name in dict.fromkeys(name for turn in episode.turns for name in turn.reward_parts):
        episode.metrics[f"reward/{name}"] = sum(turn.reward_parts.get(name, 0.0) for turn in episode.turns)
