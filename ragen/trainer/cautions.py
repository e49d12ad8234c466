"""Warnings about rollouts whose scores mean less than they seem to."""

import logging
from collections.abc import Mapping, Sequence

from ragen.league.games import by_game, scores_of, why_unfinished
from ragen.llm_agent.scores import by_tag
from ragen.rollout import Group

log = logging.getLogger(__name__)

MIN_DRAWS = 16
"""Among fewer tasks, half may be repeats by chance."""


class Cautions:
    """Failures are told each time. What comes from the setup is told once."""

    def __init__(self) -> None:
        self._settled: set[tuple[str, ...]] = set()

    def about_rollout(self, groups: Sequence[Group]) -> None:
        failed = [episode for group in groups for episode in group.episodes if episode.outcome == "error"]
        if failed:
            log.warning("%d episode(s) failed and are left out. %s: %s", len(failed), failed[0].tag, failed[0].error)
        else:
            games = by_game(episode for group in groups for episode in (*group.episodes, *group.opponents))
            if not all(map(scores_of, games)) and self._is_new("cut games"):
                log.warning("%s", why_unfinished(games))
        for tag, tagged in by_tag(groups).items():
            acted = [e for g in tagged for e in g.valid_episodes if e.metrics.get("num_actions") and not e.seating]
            if acted and self._is_new("success", tag) and not any("success" in t.info for e in acted for t in e.turns):
                log.warning("No step of %s has had 'success' in its info. Without it, no episode counts as won.", tag)

    def about_validation(self, groups: Sequence[Group], task_keys: Mapping[int, str]) -> None:
        """`task_keys` is by group, where the environment names its tasks."""
        for tag, tagged in by_tag(groups).items():
            keys = [task_keys[group.id] for group in tagged if group.id in task_keys]
            if len(keys) >= max(MIN_DRAWS, 2 * len(set(keys))) and self._is_new("repeats", tag):
                log.warning(
                    "The %d validation tasks of %s are only %d different ones. The score and its interval are about "
                    "those, and say less about new tasks. For more, give the environment a wider range of tasks.",
                    len(keys),
                    tag,
                    len(set(keys)),
                )

    def _is_new(self, *topic: str) -> bool:
        is_new = topic not in self._settled
        self._settled.add(topic)
        return is_new
