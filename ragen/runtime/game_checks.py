"""What can be found wrong with games, their players, forks and memory before a model loads."""

import re
from pathlib import Path
from typing import Any

from ragen.engine.api.endpoints import endpoints_of
from ragen.env.extras import import_extra
from ragen.env.multi_agent import bots_of, check_names, is_game
from ragen.errors import ConfigError, nearest
from ragen.llm_agent.env_calls import check_forks
from ragen.llm_agent.games.players import API, BASE, BOT, api_key_of, api_of_player, has_own_weights, weights_of
from ragen.model.source import fetch
from ragen.rollout import LEARNER
from ragen.settings.schema import Config
from ragen.settings.schema.agent import TagConfig


def check_seating(env: Any, tag: str, config: Config) -> None:
    entry, key = config.custom_envs[tag], f"custom_envs.{tag}"
    if not is_game(env):
        if entry.seats or entry.opponents != TagConfig(env_type=entry.env_type).opponents:
            raise ConfigError(f"{key} has one seat, so its seats and opponents have no effect. Drop them.")
        return
    check_names(env, entry.seats, (), key)
    if len(entry.seats) == len(env.seats) and LEARNER not in entry.seats.values():
        raise ConfigError(f"{key}.seats fills every seat, and none with {LEARNER}. Give it one, or leave one open.")
    if hasattr(env, "reply_form") and config.parsers_of(tag):
        raise ConfigError(f"{tag} reads whole replies itself, so parsers have no effect. Set {key}.parsers=[].")
    for player in (*entry.seats.values(), *entry.opponents):
        check_player(player, env, key, config)


def check_player(player: str, game: Any, key: str, config: Config) -> None:
    """`key` is the setting or the argument that names `player`."""
    if player.startswith(BOT):
        check_names(game, (), [player], key)
        if player == f"{BOT}random" and not hasattr(game, "legal_actions") and not hasattr(game, "reply_form"):
            _check_own_random_bot(game, key)
    elif player.startswith(API):
        name = player.removeprefix(API)
        if name not in config.agent_proxy.api_players or not config.agent_proxy.api_players[name].model:
            raise ConfigError(f"{key} names {player}. Set {api_key_of(player)}.model to say which it is.")
        endpoints_of(api_of_player(config, player), api_key_of(player))
    elif has_own_weights(player):
        if config.actor_rollout_ref.rollout.name == "api":
            raise ConfigError(f"{key} names {player}, but beside an API model no weights are loaded. Use bot: or api:.")
        if source := weights_of(player):
            _check_is_meant_as_a_model(player, game, key)
            try:
                fetch(source)
            except ConfigError as error:
                kinds = f"{LEARNER}, {BASE}, {BOT}NAME, {API}NAME or a model"
                raise ConfigError(f"{key} names '{player}', but a player is {kinds}. {error}") from None


def check_warm_up(env: Any, tag: str, config: Config) -> None:
    entry = config.custom_envs[tag]
    if entry.warm_up[0] > entry.warm_up[1]:
        raise ConfigError(f"custom_envs.{tag}.warm_up is {entry.warm_up}. Give the fewest steps, then the most.")
    if any(entry.warm_up):
        has_lookup = hasattr(getattr(env, "config", None), "action_lookup")
        if not (has_lookup or any(hasattr(env, name) for name in ("legal_actions", "sample_action", "active_seats"))):
            raise ConfigError(f"custom_envs.{tag}.warm_up plays at random, so {tag} needs legal_actions(). Drop it.")
        check_forks(env, tag, f"custom_envs.{tag}.warm_up")


def check_memory(config: Config) -> None:
    memory, prompts = config.agent_proxy.memory, config.ctx_manager.prompts
    if not memory.enable:
        return
    if "{notes}" not in prompts.system + prompts.task + prompts.feedback + prompts.turn:
        raise ConfigError("No prompt shows what agent_proxy.memory recalls. Add {notes} to ctx_manager.prompts.turn.")
    import_extra("faiss", "memory")
    fetch(memory.encoder)


def _check_is_meant_as_a_model(player: str, game: Any, key: str) -> None:
    """Any other name would be looked for on the hub."""
    if player in bots_of(game):
        raise ConfigError(f"{key} names '{player}'. For the bot, write {BOT}{player}.")
    if "/" in player or Path(player).exists():
        return
    if re.fullmatch(r"step_\d+", player):
        raise ConfigError(f"{key} names '{player}'. For a league's checkpoint, give its folder: RUN/league/{player}.")
    if meant := nearest(player, [LEARNER, BASE]):
        raise ConfigError(f"{key} names '{player}'. Did you mean '{meant}'?")


def _check_own_random_bot(game: Any, key: str) -> None:
    if bots_of(game)["random"] is bots_of(None)["random"]:
        raise ConfigError(
            f"{key} has {BOT}random, which needs legal_actions(seat) or reply_form(seat). Add one to the game, "
            f"or name other opponents, such as [{LEARNER}] for self-play."
        )
