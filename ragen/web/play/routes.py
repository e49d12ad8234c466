"""The Play page's routes. Those that can be slow only wait here, so that they hold no thread of the server's."""

import asyncio
import contextlib
import functools
import json
from collections.abc import AsyncIterator, Callable
from typing import Any

from fastapi import APIRouter, FastAPI, Response
from fastapi.responses import FileResponse

from ragen.errors import RagenError
from ragen.sweeps.overrides import for_shell
from ragen.web.library import Library, NotFound
from ragen.web.play.catalogue import Catalogue
from ragen.web.play.export import chats_of
from ragen.web.play.match import Match
from ragen.web.play.person import Answer, play_answer
from ragen.web.play.players import Players, stand_in
from ragen.web.play.record import Fields, Record, Setup
from ragen.web.play.rooms import Rooms
from ragen.web.play.saves import Saves, new_name, save
from ragen.web.play.view import view_of


class Advance(Fields):
    revision: int | None = None


class Export(Fields):
    games: list[str]


def play_router(library: Library, config_name: str | None) -> APIRouter:
    play = _Play(library, config_name)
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


class _Play:
    def __init__(self, library: Library, config_name: str | None) -> None:
        self._catalogue, self._saves = Catalogue(library, config_name), Saves(library)
        self._rooms, self._players = Rooms(self._saves, self._catalogue), Players(self._catalogue)

    @contextlib.asynccontextmanager
    async def lifespan(self, app: FastAPI) -> AsyncIterator[None]:
        self._catalogue.prepare()
        with contextlib.closing(self._players.models), contextlib.closing(self._rooms):
            yield

    def choices(self) -> Response:
        return _json(self._catalogue.choices())

    def tags(self, config: str = "") -> Response:
        return _json(self._catalogue.tags(config))

    def details(self, tag: str, config: str = "") -> Response:
        return _json(self._catalogue.details(config, tag))

    def games(self) -> Response:
        return _json(self._saves.listing())

    async def begin(self, setup: Setup) -> Response:
        await asyncio.to_thread(self._players.check, setup)
        with self._rooms.visit(new_name()) as room:
            await room.begin(Record(setup=setup))
            return await self.show(room.name)

    async def show(self, name: str) -> Response:
        return _json({"id": name, **await self._do(name, view_of)})

    async def delete(self, name: str, version: int | None = None) -> Response:
        with self._rooms.visit(name) as room:
            await room.delete(version)
        return Response(status_code=204)

    async def move(self, name: str, answer: Answer) -> Response:
        await self._do(name, functools.partial(play_answer, answer=answer))
        return await self.show(name)

    async def advance(self, name: str, asked: Advance) -> Response:
        with self._rooms.visit(name) as room:
            await self._players.advance(room, asked.revision)
        return await self.show(name)

    async def stand_in(self, name: str, version: int | None = None) -> Response:
        await self._do(name, functools.partial(stand_in, version=version))
        return await self.show(name)

    async def hint(self, name: str) -> Response:
        return _json(await self._do(name, Match.hint))

    async def export(self, asked: Export) -> Response:
        games = [await self._do(name, functools.partial(chats_of, name=name)) for name in dict.fromkeys(asked.games)]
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
        with self._rooms.visit(name) as room:
            return await room.do(action)


def _json(value: Any) -> Response:
    """As ASCII, since a model's text may hold half a character, which UTF-8 cannot."""
    return Response(json.dumps(value), media_type="application/json")
