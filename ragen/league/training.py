"""A league in a training run: it seats the opponents, rates the games, and admits the learner's checkpoints."""

import logging
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ragen.league import membership
from ragen.league.checks import league_tag
from ragen.league.folder import STATE_KEY, LeagueFolder
from ragen.league.matches import play_match
from ragen.league.matchmaking import draw_lineup, seat_odds
from ragen.league.registry import Member, Registry, registry_from
from ragen.league.standings import rate_step, set_anchor
from ragen.llm_agent.games.players import Lineup, MatchSpec, tags_lineup
from ragen.llm_agent.games.results import Game, by_game, scores_of
from ragen.rollout import LEARNER, Group
from ragen.runtime.metrics import Metrics
from ragen.runtime.session import Session
from ragen.settings.schema import Config
from ragen.tracking.digests import check_digests
from ragen.tracking.run_folder import STATE_FILE, RunFolder

log = logging.getLogger(__name__)


class LeagueTraining:
    """The registry belongs to the run's checkpoints. The file in `league/` is a copy of it, for readers."""

    def __init__(self, config: Config, session: Session) -> None:
        self._config, self._league, self._session = config, config.league, session
        self._tag = league_tag(config)
        self._folder = LeagueFolder(RunFolder(config).path)
        self._registry = Registry(tag=self._tag, members={LEARNER: Member.unrated("learner")})
        self._is_restored = False
        self._state: dict[str, Any] = {}
        self._odds: Mapping[str, float] = {}
        """All that the rollout thread reads. It is replaced whole, never changed."""
        self._lately_in_play: deque[dict[str, str]] = deque(maxlen=config.trainer.max_lag + 1)
        """Batches that are played ahead may have seated a checkpoint that has since retired."""
        self._loaded: dict[str, str] = {}

    def state(self) -> dict[str, Any]:
        return {STATE_KEY: self._state}

    def restore(self, state: Mapping[str, Any], checkpoint: Path) -> None:
        """A branch takes over the league of its checkpoint, if that has one for the same tag."""
        stored = registry_from(state[STATE_KEY], checkpoint / STATE_FILE) if STATE_KEY in state else None
        if stored is None or stored.tag != self._tag:
            self._registry.step = state["step"]
            return
        self._registry, self._is_restored = stored, True
        self._take_weights(LeagueFolder(checkpoint.parent), {path: path for path in stored.paths().values()})

    def begin(self) -> None:
        league = self._league
        if league.inherit and not self._is_restored:
            other = LeagueFolder(Path(league.inherit).expanduser().resolve())
            with other.kept_whole():
                self._take_weights(other, membership.inherit(self._registry, other.read(), other.run.name, league))
        membership.enrol(self._registry, [*league.players, *self._config.custom_envs[self._tag].seats.values()])
        set_anchor(self._registry, league.players)
        self._session.add_players(dict.fromkeys([*league.players, *self._match_opponents()]))
        self._session.proxy.train_es_manager.matchmaker = self._lineup
        self._publish()

    def rate(self, groups: Sequence[Group], step: int, metrics: Metrics) -> None:
        episodes = [e for group in groups if group.tag == self._tag for e in (*group.episodes, *group.opponents)]
        games = by_game(episodes)
        finished = list(filter(None, map(scores_of, games)))
        rated = [scores for scores in finished if len(scores) > 1]
        self._registry.step = step
        rate_step(self._registry, rated, self._league)
        learner = self._registry.members[LEARNER]
        metrics.add("league", {"elo": learner.elo, "rating": learner.rating, **learner.skill._asdict()})
        metrics.add("league", {"rated_games": len(rated), "unfinished_games": len(games) - len(finished)})
        metrics.add("league/share", self._shares(games))

    def finish_step(self, is_last: bool, metrics: Metrics) -> None:
        """After the update."""
        registry, every = self._registry, self._league.matches.every
        with metrics.timed("league"):
            if is_due := membership.is_due(registry, self._league):
                self._admit()
                membership.retire_surplus(registry, self._league)
            metrics.add("league", {"size": len(registry.members), "checkpoints": len(registry.paths())})
            self._state = registry.model_dump()
            if is_last and not is_due:  # left out of the state, so a run that is extended equals one that was longer
                self._admit()
            self._publish()
        if every > 0 and (registry.step % every == 0 or is_last):
            with metrics.timed("matches"):
                self._play_matches(metrics)

    def free_disk(self) -> None:
        self._folder.remove_unneeded(self._loaded.values())

    def _lineup(self, fixture: MatchSpec) -> Lineup:
        if fixture.tag != self._tag:
            return tags_lineup(self._config, fixture)
        return draw_lineup(self._odds, self._config.custom_envs[self._tag], fixture)

    def _admit(self) -> None:
        self._folder.add_weights(membership.checkpoint_name(self._registry.step), self._session.workers.export_actor)
        membership.admit(self._registry, self._league)

    def _publish(self) -> None:
        """In this order, so that nobody is seated or listed whose weights are not there."""
        workers = self._session.workers
        self._lately_in_play.append(self._registry.paths())
        needed = {name: path for paths in self._lately_in_play for name, path in paths.items()}
        for name in [name for name in needed if name not in self._loaded]:
            workers.add_player(name, str((self._folder.path / needed[name]).absolute()))
        self._odds = seat_odds(self._registry, self._league)
        self._folder.write(self._registry)
        for name in [name for name in self._loaded if name not in needed]:
            workers.remove_player(name)
        self._loaded = needed
        self.free_disk()

    def _take_weights(self, source: LeagueFolder, paths: Mapping[str, str]) -> None:
        """`paths` has those in `source`, by the members' own."""
        for name, path in self._registry.paths().items():
            if not (weights := source.path / paths[path]).is_dir():
                log.warning("%s is missing, so %s retires from the league.", weights, name)
                self._registry.members[name].path = None
                continue
            check_digests(weights, self._config.trainer.accept_changes)
            if source.run.resolve() != self._folder.run.resolve():
                self._folder.copy_weights(path, weights)

    def _match_opponents(self) -> list[str]:
        matches = self._league.matches
        return [] if matches.every <= 0 else self._league.players if matches.opponents is None else matches.opponents

    def _play_matches(self, metrics: Metrics) -> None:
        for opponent in self._match_opponents():
            results = play_match(self._session.proxy, self._tag, opponent, self._league.matches.games)
            metrics.add(f"matches/{opponent}", results)
            self._session.workers.free_cache()

    def _shares(self, games: Sequence[Game]) -> dict[str, float]:
        """Of the seats beside the learner's first."""
        pools = {"learner": "self_play", "checkpoint": "checkpoints", "inherited": "checkpoints"}
        kinds = [self._registry.members[e.seating.player].kind for game in games for e in game if e.seating]
        seats = Counter(pools.get(kind, "fixed") for kind in kinds)
        seats["self_play"] -= len(games)
        return {pool: seats[pool] / seats.total() for pool in ("self_play", "checkpoints", "fixed") if games}
