"""The Play page's routes. Those that can be slow only wait here, so that they hold no thread of the server's."""

import asyncio
import contextlib
import functools
import json
import shlex
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, FastAPI, Response
from fastapi.responses import FileResponse
from pydantic import Field

from ragen.errors import RagenError, describe_fault
from ragen.sweeps.overrides import for_shell
from ragen.web.library import Library, NotFound
from ragen.web.play.catalogue import Catalogue
from ragen.web.play.match import Match
from ragen.web.play.person import PersonMove, play_move
from ragen.web.play.players import Players, change_players, stand_in, take_back
from ragen.web.play.record import chats_of
from ragen.web.play.saves import GameSetup, GameStore, SavedGame, StrictModel, new_name, save
from ragen.web.play.sessions import GameSessions
from ragen.web.play.view import view_of


class AdvanceRequest(StrictModel):
    revision: int | None = None
    wait: Annotated[float, Field(ge=0)] | None = None
    """Answer after this many seconds at the latest, with the replies that have come by then."""
    again: bool = False
    """Give up on the replies that are awaited, and ask anew."""


class PlayersRequest(StrictModel):
    players: dict[str, str]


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
        "POST /games/{name}/players": play.change_players,
        "POST /games/{name}/take-back": play.take_back,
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
        with self._sessions.visit(name) as session:
            # Read first: a reply that comes meanwhile is then in the view, or is still said to be awaited.
            asking = session.awaited.seconds_by_seat()
            return _json({"id": name, "asking": asking, **await session.do(view_of)})

    async def delete(self, name: str, version: int | None = None) -> Response:
        with self._sessions.visit(name) as session:
            await session.delete(version)
        return Response(status_code=204)

    async def move(self, name: str, answer: PersonMove) -> Response:
        await self._do(name, functools.partial(play_move, answer=answer))
        return await self.show(name)

    async def advance(self, name: str, asked: AdvanceRequest) -> Response:
        with self._sessions.visit(name) as session:
            if asked.again:
                session.awaited.cancel()
            await self._players.advance(session, asked.revision, asked.wait)
        return await self.show(name)

    async def stand_in(self, name: str, version: int | None = None) -> Response:
        with self._sessions.visit(name) as session:
            session.awaited.cancel(await session.do(functools.partial(stand_in, version=version)))
        return await self.show(name)

    async def change_players(self, name: str, asked: PlayersRequest) -> Response:
        with self._sessions.visit(name) as session:
            setup = await session.do(lambda match: match.setup)
            await asyncio.to_thread(self._players.check_players, setup, asked.players)
            session.awaited.cancel(await session.do(lambda match: change_players(match, asked.players)))
        return await self.show(name)

    async def take_back(self, name: str, version: int | None = None) -> Response:
        await self._do(name, functools.partial(take_back, version=version))
        return await self.show(name)

    async def hint(self, name: str) -> Response:
        return _json(await self._do(name, Match.hint))

    async def export(self, asked: ExportRequest) -> Response:
        games, left_out = [], {}
        for name in dict.fromkeys(asked.games):
            try:
                games.append(await self._do(name, functools.partial(chats_of, name=name)))
            except Exception as error:  # whatever is wrong with one game, the others are exported
                left_out[name] = str(error) if isinstance(error, RagenError | OSError) else describe_fault(error)
        if not (chats := [chat for game in games for chat in game]):
            causes = " ".join(f"Game {name:.100}: {cause}" for name, cause in left_out.items())
            raise RagenError(causes or "There is no turn to export yet. Play one first.")
        file = self._saves.export_file(new_name())
        await asyncio.to_thread(save, file, "".join(json.dumps(chat) + "\n" for chat in chats))
        counts = {"games": sum(map(bool, games)), "replies": sum(chat["last_replies"] for chat in chats)}
        command = await self._do(chats[0]["game"], functools.partial(self._training_command, file=file))
        return _json({"id": file.stem, "file": str(file), "command": command, "left_out": left_out, **counts})

    def _training_command(self, match: Match, file: Path) -> str:
        """A new run that imitates `file` under the game's settings, and validates on the game's tag."""
        tag = match.setup.tag
        words = ["ragen", "train", "--config-name", self._catalogue.config_name(match.setup.config, tag)]
        words += [
            f"trainer.experiment_name=sft-{file.stem}",
            f"es_manager.val.env_configs={{tags:[{tag}],n_groups:null}}",
        ]
        return f"{shlex.join(words)} {for_shell('sft.source', str(file))}"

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
