"""The turns of those who are not at the keyboard: checkpoints, servers, and a bot that is being watched."""

import asyncio
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from ragen.engine.interface import Request, RequestFailed
from ragen.env.multi_agent import BOT
from ragen.errors import ConfigError, RagenError
from ragen.llm_agent.ctx_manager import ContextManager
from ragen.llm_agent.games.players import API
from ragen.rollout import Reply
from ragen.settings.schema import Config
from ragen.web.play.catalogue import CHECKPOINT, Catalogue, usual_bot
from ragen.web.play.match import Match, Refused
from ragen.web.play.models import Models
from ragen.web.play.record import MAX_ITEMS, PERSON, Setup
from ragen.web.play.rooms import Room
from ragen.web.play.servers import SERVER, check_server, server_replies

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

MAX_YEARS = 99
MAX_NAME = 4_000


class _Question(NamedTuple):
    seat: str
    turns_before: int
    contexts: ContextManager
    request: Request


class Players:
    def __init__(self, catalogue: Catalogue) -> None:
        self.models = Models()
        self._catalogue = catalogue

    def check(self, setup: Setup) -> None:
        """What can be found wrong with a new game before any player is loaded or asked."""
        if (setup.horizon or 0) > MAX_YEARS:
            raise ConfigError(f"A game may last {MAX_YEARS} years. Give a lower horizon.")
        if max(map(len, (setup.config, setup.tag, setup.seat, *setup.players, *setup.players.values()))) > MAX_NAME:
            raise ConfigError(f"The name of a config, tag, seat or player may have {MAX_NAME:,} characters.")
        if len(setup.players) > MAX_ITEMS:
            raise ConfigError(f"A game may have {MAX_ITEMS:,} seats.")
        config = self._catalogue.config(setup.config, setup.tag)
        for seat, player in setup.players.items():
            if player.startswith(CHECKPOINT):
                self._catalogue.checkpoint(player)
            elif player.startswith((API, SERVER)):
                check_server(config, player)
            elif not (player.startswith(BOT) or (player == PERSON and seat == setup.seat)):
                raise ConfigError(
                    f"'{player}' cannot play {seat or setup.tag}. Choose a bot, a checkpoint or a server."
                )

    async def advance(self, room: Room, revision: int | None) -> None:
        """Have each opponent that is due reply once. With `revision`, the watched player replies too.

        Replies are saved as they come, so the failure of one player costs no other's.
        """
        async with room.asking:
            seats = await room.do(functools.partial(_seats_to_ask, revision=revision))
            asked = (self._ask(room, player, theirs) for player, theirs in seats.items())
            _raise_first(await asyncio.gather(*asked, return_exceptions=True))

    async def _ask(self, room: Room, player: str, seats: list[str]) -> None:
        replies: Sequence[Reply | BaseException]
        if player.startswith(CHECKPOINT):
            folder = self._catalogue.checkpoint(player)
            tokenizer = await self.models.tokenizer(folder)
            suited = await self.models.suited(folder, await room.do(lambda match: match.config))
            questions = await room.do(lambda match: _questions(match, seats, tokenizer, suited))
            replies = await self.models.replies(folder, [question.request for question in questions])
        else:
            config, questions = await room.do(lambda match: (match.config, _questions(match, seats, None)))
            replies = await server_replies(config, player, [question.request for question in questions])
        for question, reply in zip(questions, replies, strict=True):
            if isinstance(reply, Reply):
                await room.do(functools.partial(_answer, question=question, reply=reply))
        _raise_first(replies)


def stand_in(match: Match, version: int | None) -> None:
    """For opponents that can no longer answer: the tag's bot takes each seat that is awaited, for good."""
    if version not in (None, match.record.version):
        raise Refused("The game has moved on since this page showed it, so no bot took over.")
    setup = match.setup
    setup.players |= {seat: usual_bot(match.config, setup.tag) for seat in match.due() if seat != setup.seat}
    match.play_bots()


def _seats_to_ask(match: Match, revision: int | None) -> dict[str, list[str]]:
    """By player. A watched bot needs no asking, and moves here."""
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


def _questions(
    match: Match, seats: list[str], tokenizer: "PreTrainedTokenizerBase | None", config: Config | None = None
) -> list[_Question]:
    contexts, questions = ContextManager(config or match.config, tokenizer, "val"), []
    for seat in (seat for seat in seats if seat in match.due()):
        if (request := match.request(seat, contexts)) is not None:
            questions.append(_Question(seat, len(match.agents[seat].episode.turns), contexts, request))
        elif seat == match.setup.seat:
            match.overflow()
            return []
        else:
            limit = contexts.config.actor_rollout_ref.rollout.max_model_len
            raise RagenError(f"The context of {seat} has outgrown these settings' {limit} tokens. Let a bot take over.")
    return questions


def _answer(match: Match, question: _Question, reply: Reply) -> None:
    """A bot may have taken the seat while the reply was being written."""
    seat, turns_before, contexts, request = question
    if seat in match.due() and len(match.agents[seat].episode.turns) == turns_before:
        match.play(seat, match.read(seat, contexts, request, reply))


def _raise_first(results: Sequence[object]) -> None:
    for result in results:
        if isinstance(result, BaseException):
            raise RagenError(str(result)) if isinstance(result, RequestFailed) else result
