"""Players behind an API: those of the config, and any OpenAI-compatible server whose address the person types."""

import asyncio
import re
from collections.abc import Sequence

from pydantic import ValidationError

from ragen.engine.api.endpoints import PROVIDERS, endpoints_of
from ragen.engine.api.engine import ApiEngine
from ragen.engine.interface import Request
from ragen.errors import ConfigError, RagenError, suggest
from ragen.llm_agent.games.players import API, api_key_of, api_of_player
from ragen.rollout import Reply
from ragen.settings.schema import Config
from ragen.settings.schema.api import ApiConfig, ServerConfig

SERVER = "server:"
_TYPED = f"{API}typed"
_KEY_ADVICE = "A server that needs a key goes under agent_proxy.api_players, in the file of `ragen ui --config-name`."
_SOON = {"max_retries": 1, "outage_timeout_s": 10.0}
"""Someone is waiting, and can ask again."""


def check_server(config: Config, player: str) -> None:
    """Nothing is sent."""
    endpoints_of(*_settings(config, player))


async def server_replies(config: Config, player: str, requests: Sequence[Request]) -> list[Reply | BaseException]:
    """The engine is a new one each time, as one that has met a wrong setting never tries again."""
    engine = await asyncio.to_thread(ApiEngine, *_settings(config, player))  # the first imports an SDK
    try:
        replies = await asyncio.gather(*map(engine.generate, requests), return_exceptions=True)
    finally:
        await engine.close()
    return [_reworded(reply) if isinstance(reply, RagenError) else reply for reply in replies]


def _settings(config: Config, player: str) -> tuple[ApiConfig, str]:
    if player.startswith(SERVER):
        players = {_TYPED.removeprefix(API): _typed_server(config, player)}
        config, player = config.with_changes({"agent_proxy": {"api_players": players}}), _TYPED
    elif player not in (known := [API + name for name in config.agent_proxy.api_players]):
        raise ConfigError(f"The config has no {player}. {suggest(player, known) if known else _KEY_ADVICE}")
    return api_of_player(config, player).with_changes(_SOON), api_key_of(player)


def _typed_server(config: Config, player: str) -> ServerConfig:
    """It gets a key only where the config names one for that very address."""
    address, _, model = player.removeprefix(SERVER).partition(" ")
    if not model.strip():
        raise ConfigError("A server needs the name of its model. Give it.")
    try:
        server = ServerConfig(provider="openai", base_url=address, model=model.strip())
    except ValidationError as error:
        raise ConfigError(f"The server's address is refused. {error.errors()[0]['ctx']['error']}") from None
    listed = config.agent_proxy.api_players.values()
    variable = next((one.api_key_env for one in listed if one.base_url == server.base_url and one.api_key_env), None)
    if variable is None and server.base_url == PROVIDERS["openai"].url:  # the engine would send it OPENAI_API_KEY
        raise ConfigError(f"{server.base_url} takes no request without a key. {_KEY_ADVICE}")
    return server.with_changes({"api_key_env": variable})


def _reworded(error: RagenError) -> RagenError:
    """The engine's advice names config keys, which a typed server does not have."""
    sentences = re.split(r"(?<=\.) ", str(error))
    kept = [sentence for sentence in sentences if api_key_of(_TYPED) not in sentence]
    if kept == sentences:
        return error
    needs_key = any("api_key_env" in sentence for sentence in sentences)
    advice = _KEY_ADVICE if needs_key else "Check that it runs there, and serves that model."
    return RagenError(" ".join([*kept, advice]))
