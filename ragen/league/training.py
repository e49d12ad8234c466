"""A league in a training run: it seats the opponents, rates the games, and admits the learner's checkpoints."""

import logging
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ragen.errors import ConfigError, suggest
from ragen.league.folder import STATE_KEY, LeagueFolder
from ragen.league.matchmaking import (
    admit,
    checkpoint_name,
    draw_lineup,
    enrol,
    inherit,
    is_due,
    retire_surplus,
    seat_odds,
)
from ragen.league.registry import Member, Registry, rate_step, registry_from, set_anchor
from ragen.league.tournament import play_match
from ragen.llm_agent.games.players import Lineup, MatchSpec, game_tags, tags_lineup
from ragen.llm_agent.games.results import Game, by_game, scores_of
from ragen.rollout import LEARNER, Group
from ragen.runtime.metrics import Metrics
from ragen.runtime.preflight import check_players, game_of
from ragen.runtime.session import Session
from ragen.settings.schema import Config
from ragen.tracking.digests import check_digests
from ragen.tracking.run_folder import STATE_FILE, RunFolder

log = logging.getLogger(__name__)


class LeagueTraining:
    """Trains the learner against a pool of opponents, which grows with frozen checkpoints of the learner.

    The trainer calls `begin` once. After each step it calls `rate` with the step's games, and then `finish_step`.
    Resuming restores the registry from the run's checkpoint; the file in `league/` is a copy for readers.
    """

    def __init__(self, config: Config, session: Session) -> None:
        self._config, self._league, self._session = config, config.league, session
        self._tag = league_tag(config)
        self._folder = LeagueFolder(RunFolder(config).path)
        self._registry = Registry(tag=self._tag, members={LEARNER: Member.unrated("learner")})
        self._is_restored = False
        self._state: dict[str, Any] = {}
        self._odds: Mapping[str, float] = {}
        """All that the rollout thread reads. It is replaced whole, never changed."""
        self._recently_active: deque[dict[str, str]] = deque(maxlen=config.trainer.max_lag + 1)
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
            with other.reading():
                self._take_weights(other, inherit(self._registry, other.read(), other.run.name, league))
        enrol(self._registry, [*league.players, *self._config.custom_envs[self._tag].seats.values()])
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
        """After the update, admit and retire checkpoints, and play any matches that are due."""
        registry, every = self._registry, self._league.matches.every
        with metrics.timed("league"):
            if due := is_due(registry, self._league):
                self._admit()
                retire_surplus(registry, self._league)
            metrics.add("league", {"size": len(registry.members), "checkpoints": len(registry.paths())})
            self._state = registry.model_dump()
            if is_last and not due:  # left out of the state, so a run that is extended equals one that was longer
                self._admit()
            self._publish()
        if every > 0 and (registry.step % every == 0 or is_last):
            with metrics.timed("matches"):
                self._play_matches(metrics)

    def free_disk(self) -> None:
        self._folder.remove_unneeded(self._loaded.values())

    def _lineup(self, match: MatchSpec) -> Lineup:
        if match.tag != self._tag:
            return tags_lineup(self._config, match)
        return draw_lineup(self._odds, self._config.custom_envs[self._tag], match)

    def _admit(self) -> None:
        self._folder.add_weights(checkpoint_name(self._registry.step), self._session.workers.export_actor)
        admit(self._registry, self._league)

    def _publish(self) -> None:
        """Bring the workers, the matchmaking odds and the stored registry up to date.

        Weights load first and are removed last, so that nobody is seated or listed without them.
        """
        workers = self._session.workers
        self._recently_active.append(self._registry.paths())
        needed = {name: path for paths in self._recently_active for name, path in paths.items()}
        for name in [name for name in needed if name not in self._loaded]:
            workers.add_player(name, str((self._folder.path / needed[name]).absolute()))
        self._odds = seat_odds(self._registry, self._league)
        self._folder.write(self._registry)
        for name in [name for name in self._loaded if name not in needed]:
            workers.remove_player(name)
        self._loaded = needed
        self.free_disk()

    def _take_weights(self, source: LeagueFolder, paths: Mapping[str, str]) -> None:
        """Check the members' weights, and copy them if `source` is another run. `paths` maps our folders to its."""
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
        """The share of the opponents' seats that went to self-play, to checkpoints and to fixed players."""
        pools = {"learner": "self_play", "checkpoint": "checkpoints", "inherited": "checkpoints"}
        kinds = [self._registry.members[e.seating.player].kind for game in games for e in game if e.seating]
        seats = Counter(pools.get(kind, "fixed") for kind in kinds)
        seats["self_play"] -= len(games)
        return {pool: seats[pool] / seats.total() for pool in ("self_play", "checkpoints", "fixed") if games}


def league_tag(config: Config) -> str:
    """Ratings mean something only within one game, so a league plays one tag."""
    games, named = game_tags(config, config.es_manager.train_tags()), config.league.tag
    if not games:
        raise ConfigError(
            "league.enable needs a game with several seats, and es_manager.train.env_configs.tags has none. "
            "Train on one, such as TicTacToeDuel."
        )
    if named is None and len(games) > 1:
        raise ConfigError(f"A league rates one game, and this run trains on {', '.join(games)}. Set league.tag to one.")
    if named is not None and named not in games:
        raise ConfigError(f"league.tag is '{named}', which is no game that this run trains on. {suggest(named, games)}")
    return named or games[0]


def check_league(config: Config) -> None:
    """Refuse mistakes in the league's settings, before a model loads."""
    league = config.league
    if not league.enable:
        return
    if config.sft.source:
        raise ConfigError("Fine-tuning plays no opponents, so league.enable has no effect. Drop it, or sft.source.")
    if not any(league.shares.model_dump().values()):
        raise ConfigError("league.shares are all 0, so nobody can take a seat. Raise one.")
    tag = league_tag(config)
    with game_of(tag, config) as game:
        if set(game.seats) <= set(config.custom_envs[tag].seats) or len(game.seats) < 2:
            raise ConfigError(f"{tag} leaves the league no seat to fill. Open one in custom_envs.{tag}.seats.")
        for key, players in {"players": league.players, "matches.opponents": league.matches.opponents or []}.items():
            if LEARNER in players:
                raise ConfigError(f"league.{key} names {LEARNER}, which always plays. Drop it; see league.shares.")
            check_players(players, game, f"league.{key}", config)
    if league.inherit and RunFolder(config).starting_point() is None:
        _check_inheritance(Path(league.inherit).expanduser(), tag, config)


def _check_inheritance(run: Path, tag: str, config: Config) -> None:
    if run.resolve() == RunFolder(config).path.resolve():
        raise ConfigError("league.inherit names this very run. Name another, or drop it.")
    try:
        other = LeagueFolder(run).read()
    except ConfigError as error:
        raise ConfigError(f"league.inherit: {error}") from None
    kinds = {config.custom_envs[name].env_type for name in (tag, other.tag) if name in config.custom_envs}
    if other.tag not in config.custom_envs or len(kinds) > 1:
        raise ConfigError(f"league.inherit names a league of {other.tag}, but this run plays {tag}. Name another run.")
