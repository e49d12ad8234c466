"""What can be found wrong with a league before a model loads."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ragen.env.multi_agent import is_game
from ragen.errors import ConfigError, RagenError, describe_fault, suggest
from ragen.league.folder import LeagueFolder
from ragen.llm_agent.es_manager import build_factory
from ragen.llm_agent.games.players import game_tags
from ragen.rollout import LEARNER
from ragen.runtime.game_checks import check_player
from ragen.settings.schema import Config
from ragen.tracking.run_folder import RunFolder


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


def check_players(players: Sequence[str], game: Any, key: str, config: Config) -> None:
    for player in players:
        if players.count(player) > 1:
            raise ConfigError(f"{key} names {player} twice. Drop one.")
        check_player(player, game, key, config)


@contextlib.contextmanager
def game_of(tag: str, config: Config) -> Iterator[Any]:
    try:
        game = build_factory(tag, config)()
    except RagenError:
        raise
    except Exception as error:
        raise ConfigError(f"Building custom_envs.{tag} failed with {describe_fault(error)}") from error
    with contextlib.closing(game) if hasattr(game, "close") else contextlib.nullcontext():
        if not is_game(game):
            raise ConfigError(f"{tag} has one seat. Choose a game with several, such as TicTacToeDuel.")
        yield game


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
