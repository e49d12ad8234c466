"""The Play page's routes. Those that can be slow only wait here, so that they hold no thread of the server's."""

import asyncio
import contextlib
import functools
import json
from collections.abc import AsyncIterator, Callable
from typing import Any

from fastapi import APIRouter, FastAPI, Response
from fastapi.responses import FileResponse

from ragen.data_export.records import transcripts_of
from ragen.errors import RagenError
from ragen.llm_agent.context.chat import unmarked
from ragen.sweeps.overrides import for_shell
from ragen.web.library import Library, NotFound
from ragen.web.play.catalogue import Catalogue
from ragen.web.play.match import Match
from ragen.web.play.person import PersonMove, play_move
from ragen.web.play.players import Players, stand_in
from ragen.web.play.saves import GameSetup, GameStore, SavedGame, StrictModel, new_name, save
from ragen.web.play.sessions import GameSessions
from ragen.web.play.view import view_of


class AdvanceRequest(StrictModel):
    revision: int | None = None


class ExportRequest(StrictModel):
    games: list[str]


def play_router(library: Library, config_name: str | None) -> APIRouter:
    play = _PlayRoutes(library, config_name)
    router = APIRouter(prefix="/api/play", lifespan=play.lifespan)
    routes: dict[str, Callable[..., Any]] = {
        "GET /choices": play.choices,
        "GET /tags": play.tags,
        "GET /tag": play.details,
        "GET /games": play.games,
        "POST /games": play.begin,
        "GET /games/{name}": play.show,
        "DELETE /games/{name}": play.delete,
        "POST /games/{name}/moves": play.move,
        "POST /games/{name}/advance": play.advance,
        "POST /games/{name}/stand-in": play.stand_in,
        "GET /games/{name}/hint": play.hint,
        "POST /exports": play.export,
        "GET /exports/{name}": play.download,
    }
    for route, answer in routes.items():
        method, path = route.split()
        router.add_api_route(path, answer, methods=[method])
    return router


class _PlayRoutes:
    def __init__(self, library: Library, config_name: str | None) -> None:
        self._catalogue, self._saves = Catalogue(library, config_name), GameStore(library)
        self._sessions, self._players = GameSessions(self._saves, self._catalogue), Players(self._catalogue)

    @contextlib.asynccontextmanager
    async def lifespan(self, app: FastAPI) -> AsyncIterator[None]:
        self._catalogue.prepare()
        with contextlib.closing(self._players.models), contextlib.closing(self._sessions):
            yield

    def choices(self) -> Response:
        return _json(self._catalogue.choices())

    def tags(self, config: str = "") -> Response:
        return _json(self._catalogue.tags(config))

    def details(self, tag: str, config: str = "") -> Response:
        return _json(self._catalogue.details(config, tag))

    def games(self) -> Response:
        return _json(self._saves.listing())

    async def begin(self, setup: GameSetup) -> Response:
        await asyncio.to_thread(self._players.check, setup)
        with self._sessions.visit(new_name()) as session:
            await session.begin(SavedGame(setup=setup))
            return await self.show(session.name)

    async def show(self, name: str) -> Response:
        return _json({"id": name, **await self._do(name, view_of)})

    async def delete(self, name: str, version: int | None = None) -> Response:
        with self._sessions.visit(name) as session:
            await session.delete(version)
        return Response(status_code=204)

    async def move(self, name: str, answer: PersonMove) -> Response:
        await self._do(name, functools.partial(play_move, answer=answer))
        return await self.show(name)

    async def advance(self, name: str, asked: AdvanceRequest) -> Response:
        with self._sessions.visit(name) as session:
            await self._players.advance(session, asked.revision)
        return await self.show(name)

    async def stand_in(self, name: str, version: int | None = None) -> Response:
        await self._do(name, functools.partial(stand_in, version=version))
        return await self.show(name)

    async def hint(self, name: str) -> Response:
        return _json(await self._do(name, Match.hint))

    async def export(self, asked: ExportRequest) -> Response:
        games = [await self._do(name, functools.partial(_chats_of, name=name)) for name in dict.fromkeys(asked.games)]
        if not (chats := [chat for game in games for chat in game]):
            raise RagenError("There is no turn to export yet. Play one first.")
        file = self._saves.export_file(new_name())
        await asyncio.to_thread(save, file, "".join(json.dumps(chat) + "\n" for chat in chats))
        counts = {"games": sum(map(bool, games)), "replies": sum(chat["last_replies"] for chat in chats)}
        command = f"ragen train {for_shell('sft.source', str(file))}"
        return _json({"id": file.stem, "file": str(file), "command": command, **counts})

    def download(self, name: str) -> Response:
        if not (file := self._saves.export_file(name)).is_file():
            raise NotFound(f"There is no export {name}. Export the games again.")
        return FileResponse(file, media_type="application/x-ndjson", filename=file.name)

    async def _do(self, name: str, action: Callable[[Match], Any]) -> Any:
        with self._sessions.visit(name) as session:
            return await session.do(action)


def _json(value: Any) -> Response:
    """As ASCII, since a model's text may hold half a character, which UTF-8 cannot."""
    return Response(json.dumps(value), media_type="application/json")


def _chats_of(match: Match, name: str) -> list[dict[str, Any]]:
    """The page's own seat's turns, as chats for SFT: one in all if the history only grows, or else one a turn."""
    setup, summary = match.setup, match.summary()
    about = {"game": name, "tag": setup.tag, "seed": match.own.episode.seed, "split": setup.split}
    about |= {"seat": setup.seat or None, "player": setup.player, "outcome": summary.outcome, "reward": summary.reward}
    return [
        {
            "messages": [message | {"content": unmarked(message["content"])} for message in transcript.messages],
            "last_replies": transcript.replies,
            **about,
        }
        for transcript in transcripts_of(match.own, match.contexts, with_tokens=False)
    ]
