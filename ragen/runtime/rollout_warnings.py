"""Warnings about rollouts whose scores mean less than they seem to."""

import logging
from collections.abc import Sequence

from ragen.llm_agent.games.results import by_game, scores_of, why_unfinished
from ragen.llm_agent.scores import by_tag, truncated_share
from ragen.rollout import Group

log = logging.getLogger(__name__)

MANY_TRUNCATED = 0.05


class RolloutWarnings:
    """Failures are told each time. What comes from the setup is told once."""

    def __init__(self) -> None:
        self._has_told_of_cut_games = False
        self._checked_for_success: set[str] = set()
        self._told_of_truncation: set[str] = set()

    def about_rollout(self, groups: Sequence[Group]) -> None:
        failed = [episode for group in groups for episode in group.episodes if episode.outcome == "error"]
        if failed:
            what = "%d episode(s) failed. They count as losses, and are not trained on. %s: %s"
            log.warning(what, len(failed), failed[0].tag, failed[0].error)
        elif not self._has_told_of_cut_games:
            self._about_cut_games(groups)
        for tag, tagged in by_tag(groups).items():
            if tag not in self._checked_for_success:
                self._about_success(tag, tagged)
            if tag not in self._told_of_truncation and (share := truncated_share(tagged)) >= MANY_TRUNCATED:
                self._told_of_truncation.add(tag)
                log.warning(
                    "%.0f%% of the replies in %s were cut off, and one with no answer yet is a lost turn. "
                    "To give them room, raise actor_rollout_ref.rollout.response_length.",
                    100 * share,
                    tag,
                )

    def _about_cut_games(self, groups: Sequence[Group]) -> None:
        games = by_game(episode for group in groups for episode in (*group.episodes, *group.opponents))
        if not all(map(scores_of, games)):
            self._has_told_of_cut_games = True
            log.warning("%s", why_unfinished(games))

    def _about_success(self, tag: str, groups: Sequence[Group]) -> None:
        """The first batch in which the environment was stepped settles it."""
        alone = (episode for group in groups for episode in group.valid_episodes if not episode.seating)
        if acted := [episode for episode in alone if episode.metrics.get("num_actions")]:
            self._checked_for_success.add(tag)
            if not any("success" in turn.info for episode in acted for turn in episode.turns):
                log.warning("No step of %s has had 'success' in its info. Without it, no episode counts as won.", tag)
