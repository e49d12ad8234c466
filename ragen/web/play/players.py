"""The turns of those who are not at the keyboard: checkpoints, servers, and a bot that is being watched."""

import asyncio
import functools
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from pydantic import ValidationError

from ragen.engine.api.endpoints import PROVIDERS, endpoints_of
from ragen.engine.api.engine import ApiEngine
from ragen.engine.interface import Request, RequestFailed
from ragen.env.multi_agent import BOT
from ragen.errors import ConfigError, RagenError, suggest
from ragen.llm_agent.ctx_manager import ContextManager
from ragen.llm_agent.games.players import API, api_key_of, api_of_player
from ragen.rollout import Reply
from ragen.settings.schema import Config
from ragen.settings.schema.api import ApiConfig, ServerConfig
from ragen.web.play.catalogue import CHECKPOINT, Catalogue, default_bot
from ragen.web.play.match import Match, MoveRefused
from ragen.web.play.models import LoadedModels
from ragen.web.play.record import forfeit_of
from ragen.web.play.saves import MAX_ITEMS, PERSON, GameSetup
from ragen.web.play.sessions import GameSession

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

MAX_YEARS = 99
MAX_NAME = 4_000
SERVER = "server:"
_TYPED = f"{API}typed"
_KEY_ADVICE = "A server that needs a key goes under agent_proxy.api_players, in the file of `ragen ui --config-name`."
_QUICK_RETRIES = {"max_retries": 1, "outage_timeout_s": 10.0}
"""Fail soon: a person is waiting, and can ask again."""


class _PendingTurn(NamedTuple):
    """A request that is out with a model, and what is needed to play its reply."""

    seat: str
    player: str
    turns_before: int
    contexts: ContextManager
    request: Request


class Players:
    """Asks checkpoints and servers for their replies, and plays those in the game."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.models = LoadedModels()
        self._catalogue = catalogue

    def check(self, setup: GameSetup) -> None:
        """What can be found wrong with a new game before any player is loaded or asked."""
        if (setup.horizon or 0) > MAX_YEARS:
            raise ConfigError(f"A game may last {MAX_YEARS} years. Give a lower horizon.")
        self.check_players(setup, setup.players)

    def check_players(self, setup: GameSetup, players: Mapping[str, str]) -> None:
        if max(map(len, (setup.config, setup.tag, setup.seat, *players, *players.values()))) > MAX_NAME:
            raise ConfigError(f"The name of a config, tag, seat or player may have {MAX_NAME:,} characters.")
        if len(players) > MAX_ITEMS:
            raise ConfigError(f"A game may have {MAX_ITEMS:,} seats.")
        config = self._catalogue.config(setup.config, setup.tag)
        for seat, player in players.items():
            if player.startswith(CHECKPOINT):
                self._catalogue.checkpoint(player)
            elif player.startswith((API, SERVER)):
                _check_server(config, player)
            elif not (player.startswith(BOT) or (player == PERSON and seat == setup.seat)):
                raise ConfigError(
                    f"'{player}' cannot play {seat or setup.tag}. Choose a bot, a checkpoint or a server."
                )

    async def advance(self, session: GameSession, revision: int | None, wait: float | None) -> None:
        """Have each opponent that is due reply once. With `revision`, the watched player replies too.

        Replies are saved as they come, so the failure of one player costs no other's. Those that take longer than
        `wait` seconds are still awaited when this returns.
        """
        asked_before = session.awaited.seats()  # one of these may reply while the game's thread lists who is due
        due = await session.do(functools.partial(_seats_to_ask, revision=revision))
        asked = asked_before | session.awaited.seats()
        for player, theirs in due.items():
            if seats := [seat for seat in theirs if seat not in asked]:
                session.awaited.start(seats, self._ask(session, player, seats))
        await session.awaited.wait(wait)

    async def _ask(self, session: GameSession, player: str, seats: list[str]) -> None:
        replies: Sequence[Reply | BaseException]
        config = await session.do(lambda match: match.config)
        if player.startswith(CHECKPOINT):
            folder = self._catalogue.checkpoint(player)
            tokenizer = await self.models.tokenizer(folder)
            fitted_config = await self.models.fitted_config(folder, config)
            pending = await session.do(lambda match: _pending_turns(match, player, seats, tokenizer, fitted_config))
            replies = await self.models.replies(folder, [pending_turn.request for pending_turn in pending])
        else:
            pending = await session.do(lambda match: _pending_turns(match, player, seats, None, config))
            replies = await _server_replies(config, player, [pending_turn.request for pending_turn in pending])
        for pending_turn, reply in zip(pending, replies, strict=True):
            if isinstance(reply, Reply):
                await session.do(functools.partial(_answer, pending_turn=pending_turn, reply=reply))
        _raise_first(replies)


def stand_in(match: Match, version: int | None) -> list[str]:
    """Give the tag's bot the seats of the opponents that are to move, or of the one that forfeited."""
    if version not in (None, match.record.version):
        raise MoveRefused("The game has moved on since this page showed it, so no bot took over.")
    seats = [forfeit["seat"]] if (forfeit := forfeit_of(match)) else match.due()
    bot = default_bot(match.config, match.setup.tag)
    return change_players(match, {seat: bot for seat in seats if seat != match.setup.seat})


def change_players(match: Match, players: Mapping[str, str]) -> list[str]:
    """Returns the seats that have changed hands. If the game was forfeited, it goes on from before the forfeit."""
    setup = match.setup
    if strangers := players.keys() - setup.players.keys():
        raise MoveRefused(f"{setup.tag} has no seat '{min(strangers)}'. {suggest(min(strangers), setup.players)}")
    changed = {seat: player for seat, player in players.items() if player != setup.players[seat]}
    if setup.seat in changed and match.record.held:
        raise MoveRefused("This turn has actions already. End it before another player takes your seat.")
    if changed:
        if match.is_over:
            take_back(match)
        match.change_players(changed)
    return list(changed)


def take_back(match: Match, version: int | None = None) -> None:
    if version not in (None, match.record.version):
        raise MoveRefused("The game has moved on since this page showed it, so nothing was taken back.")
    if forfeit_of(match) is None:
        raise MoveRefused("No model has forfeited this game, so it stays as it is. Start another.")
    match.take_back()


def _seats_to_ask(match: Match, revision: int | None) -> dict[str, list[str]]:
    """The seats that need a model's reply, by player. A bot in the page's own seat just moves."""
    setup, seats = match.setup, dict[str, list[str]]()
    if revision is not None:
        match.expect_own_turn(revision)
        if setup.player.startswith(BOT):
            match.play(setup.seat, match.bot_turn(setup.seat))
        elif setup.player != PERSON:
            seats[setup.player] = [setup.seat]
    for seat in match.due():
        if seat != setup.seat:
            seats.setdefault(setup.players[seat], []).append(seat)
    return seats


def _pending_turns(
    match: Match, player: str, seats: list[str], tokenizer: "PreTrainedTokenizerBase | None", config: Config
) -> list[_PendingTurn]:
    contexts, pending = ContextManager(config, tokenizer, "val"), []
    for seat in (seat for seat in seats if _is_to_move(match, seat, player)):
        if (request := match.request(seat, contexts)) is not None:
            pending.append(_PendingTurn(seat, player, len(match.agents[seat].episode.turns), contexts, request))
        elif seat == match.setup.seat:
            match.overflow()
            return []
        else:
            limit = contexts.config.actor_rollout_ref.rollout.max_model_len
            raise RagenError(f"The context of {seat} has outgrown these settings' {limit} tokens. Change its player.")
    return pending


def _answer(match: Match, pending_turn: _PendingTurn, reply: Reply) -> None:
    seat, player, turns_before, contexts, request = pending_turn
    if _is_to_move(match, seat, player) and len(match.agents[seat].episode.turns) == turns_before:
        match.play(seat, match.read(seat, contexts, request, reply))


def _is_to_move(match: Match, seat: str, player: str) -> bool:
    """Another player may have taken the seat since this one was asked."""
    return seat in match.due() and match.setup.players[seat] == player


def _raise_first(results: Sequence[object]) -> None:
    for result in results:
        if isinstance(result, BaseException):
            raise RagenError(str(result)) if isinstance(result, RequestFailed) else result


def _check_server(config: Config, player: str) -> None:
    """Check the player's settings, without sending a request."""
    endpoints_of(*_settings(config, player))


async def _server_replies(config: Config, player: str, requests: Sequence[Request]) -> list[Reply | BaseException]:
    """It makes a new engine each time, because one that has failed on a wrong setting refuses all later requests."""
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
    return api_of_player(config, player).with_changes(_QUICK_RETRIES), api_key_of(player)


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
