"""Who sits where in a game. A player is `learner`, `base`, `bot:NAME`, `api:NAME`, or names other weights."""

import random
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ragen.env.multi_agent import BOT as BOT
from ragen.env.multi_agent import is_game
from ragen.env.registry import class_of
from ragen.rollout import LEARNER
from ragen.seeds import derive_seed
from ragen.settings.schema import Config
from ragen.settings.schema.agent import TagConfig
from ragen.settings.schema.api import ApiConfig

BASE, API = "base", "api:"
Lineup = Mapping[str, str]
"""The player of each seat."""


class MatchSpec(NamedTuple):
    """What a matchmaker is told about a group of games, all of which get the lineup that it returns."""

    tag: str
    seats: tuple[str, ...]
    group: int
    seed: int
    number: int
    """Counts the tasks of this tag alone. Seeds would not do: in a mix of tags, a tag may get only every second."""


Matchmaker = Callable[[MatchSpec], Lineup]


def has_own_weights(player: str) -> bool:
    """Whether the engine samples for this player, from other weights than the learner's."""
    return player != LEARNER and not player.startswith((BOT, API))


def weights_of(player: str) -> str | None:
    """The model that a player with its own weights names, or None for `base`. A checkpoint stands for its actor."""
    actor = Path(player).expanduser() / "actor"
    return None if player == BASE else str(actor) if actor.is_dir() else player


def pinned_seats(entry: TagConfig, match: MatchSpec) -> dict[str, str]:
    """The tag's `seats`. If they leave out the learner, it takes the open seats in turn."""
    if LEARNER in entry.seats.values():
        return dict(entry.seats)
    open_seats = [seat for seat in match.seats if seat not in entry.seats]
    return {**entry.seats, open_seats[match.number % len(open_seats)]: LEARNER}


def tags_lineup(config: Config, match: MatchSpec) -> Lineup:
    """The matchmaker where there is no league."""
    entry, rng = config.custom_envs[match.tag], random.Random(derive_seed("opponents", match.seed))
    return {seat: rng.choice(entry.opponents) for seat in match.seats} | pinned_seats(entry, match)


def game_tags(config: Config, tags: Sequence[str]) -> list[str]:
    """Those of `tags` that have several seats, each once."""
    return [tag for tag in dict.fromkeys(tags) if is_game(class_of(config.custom_envs[tag].env_type))]


def players_of(config: Config, tags: Sequence[str]) -> list[str]:
    """Every player that the entries of `tags` name, each once."""
    entries = [config.custom_envs[tag] for tag in game_tags(config, tags)]
    return list(dict.fromkeys(player for entry in entries for player in (*entry.seats.values(), *entry.opponents)))


def api_key_of(player: str) -> str:
    """The config key of an API player's settings."""
    return f"agent_proxy.api_players.{player.removeprefix(API)}"


def api_of_player(config: Config, player: str) -> ApiConfig:
    """What its entry leaves out is as in `actor_rollout_ref.rollout.api`, but for the address and the key."""
    server = config.agent_proxy.api_players[player.removeprefix(API)]
    own = {"servers": [server], "model": server.model, "base_url": None, "api_key_env": None}
    return config.actor_rollout_ref.rollout.api.with_changes(own)
