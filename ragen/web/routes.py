"""The routes that read runs and evaluations. None of them writes."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Response

from ragen.env.base import Mode
from ragen.tracking.episodes import to_json
from ragen.web import evaluations, replays, runs
from ragen.web.curves import chosen_curves
from ragen.web.episodes import StepEpisodes
from ragen.web.library import Library, NotFound, ServedEvaluation
from ragen.web.replays import prompt_text
from ragen.web.search import EpisodeQuery, find_episodes

Line = Annotated[int, Query(ge=0)]


def viewer_router(library: Library) -> APIRouter:
    router = APIRouter(prefix="/api")

    def named_batch(run: str, mode: Mode, step: int) -> StepEpisodes:
        return StepEpisodes(library.run_or_evaluation(run), mode, step)

    @router.get("/runs")
    def all_runs() -> Response:
        listed = [runs.summary(run) for run in library.runs()]
        evaluated = [evaluations.summary(evaluation) for evaluation in library.evaluations()]
        return _json({"folder": library.root.name, "runs": listed, "evaluations": evaluated})

    @router.get("/run")
    def one_run(run: str) -> Response:
        return _json(runs.details(library.run(run)))

    @router.get("/evaluation")
    def one_evaluation(run: str) -> Response:
        if not isinstance(found := library.run_or_evaluation(run), ServedEvaluation):
            raise NotFound(f"{run} is a run, and not an evaluation.")
        return _json(evaluations.details(found))

    @router.get("/compare")
    def compare(first: str, second: str, first_step: int = 0, second_step: int = 0) -> Response:
        sides = named_batch(first, "val", first_step), named_batch(second, "val", second_step)
        return _json(evaluations.compare(*sides))

    @router.get("/curves")
    def curves(run: str, metric: Annotated[list[str], Query(default_factory=list)]) -> Response:
        return _json(chosen_curves(library.run(run), metric))

    @router.get("/league")
    def league(run: str) -> Response:
        return _json(runs.league(library.run(run)))

    @router.get("/saved")
    def saved(run: str) -> Response:
        return _json(runs.saved(library.run_or_evaluation(run)))

    @router.get("/episodes")
    def episodes(query: Annotated[EpisodeQuery, Query()]) -> Response:
        return _json(find_episodes(library.run_or_evaluation(query.run), query))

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
