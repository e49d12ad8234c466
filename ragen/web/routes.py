"""The routes that read runs. None of them writes."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Response

from ragen.env.base import Mode
from ragen.tracking.episodes import to_json
from ragen.web import replays, runs
from ragen.web.curves import chosen_curves
from ragen.web.episodes import EpisodeQuery, StepEpisodes, find_episodes
from ragen.web.library import Library
from ragen.web.replays import prompt_text

Line = Annotated[int, Query(ge=0)]


def viewer_router(library: Library) -> APIRouter:
    router = APIRouter(prefix="/api")

    def named_batch(run: str, mode: Mode, step: int) -> StepEpisodes:
        return StepEpisodes(library.run(run), mode, step)

    @router.get("/runs")
    def all_runs() -> Response:
        return _json({"folder": library.root.name, "runs": [runs.summary(run) for run in library.runs()]})

    @router.get("/run")
    def one_run(run: str) -> Response:
        return _json(runs.details(library.run(run)))

    @router.get("/curves")
    def curves(run: str, metric: Annotated[list[str], Query(default_factory=list)]) -> Response:
        return _json(chosen_curves(library.run(run), metric))

    @router.get("/league")
    def league(run: str) -> Response:
        return _json(runs.league(library.run(run)))

    @router.get("/saved")
    def saved(run: str) -> Response:
        return _json(runs.saved(library.run(run)))

    @router.get("/episodes")
    def episodes(query: Annotated[EpisodeQuery, Query()]) -> Response:
        return _json(find_episodes(library.run(query.run), query))

    @router.get("/step")
    def step(batch: Annotated[StepEpisodes, Depends(named_batch)]) -> Response:
        return _json(replays.overview(batch))

    @router.get("/group")
    def group(batch: Annotated[StepEpisodes, Depends(named_batch)], group: int) -> Response:
        return _json(replays.group(batch, group))

    @router.get("/episode")
    def episode(batch: Annotated[StepEpisodes, Depends(named_batch)], line: Line) -> Response:
        return _json(replays.replay(batch, line))

    @router.get("/prompt")
    def prompt(batch: Annotated[StepEpisodes, Depends(named_batch)], line: Line, turn: int) -> Response:
        return _json({"text": prompt_text(batch, line, turn)})

    @router.get("/diplomacy/map")
    def diplomacy_map() -> Response:
        from ragen.web.diplomacy_map import geometry  # it needs an extra

        return _json(geometry())

    return router


def _json(value: Any) -> Response:
    return Response(to_json(value), media_type="application/json")
