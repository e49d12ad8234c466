"""A run or evaluations as one HTML file, with the viewer's own scripts and the answers that a server would give."""

import base64
import contextlib
import itertools
import json
import re
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ragen.env.base import Mode
from ragen.errors import ConfigError, RagenError
from ragen.tracking.atomic_writes import write_atomically
from ragen.tracking.episodes import to_json
from ragen.tracking.reading import find_runs, is_evaluation, is_run
from ragen.web import evaluations, runs
from ragen.web.curves import chosen_curves
from ragen.web.episodes import EpisodeHeader, StepEpisodes
from ragen.web.library import Library, ServedEvaluation, ServedRun
from ragen.web.replays import replay

STATIC = Path(__file__).parent / "static"
MOST_TAGS = 4
EVALUATIONS_REPLAYED = 4
_STYLES = ("style", "viewer", "uPlot.min", "charts", "episodes", "calls", "boards", "diplomacy")
_IMPORT = re.compile(r'(?<=")\./([\w-]+\.js)(?=")')
_PAGE = """\
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; script-src '{nonce}'; style-src '{nonce}'">
<title>RAGEN</title>
<style nonce="{key}">{styles}</style>
<script type="application/json" id="answers">{answers}</script>
<script nonce="{key}">/*
{licence}*/
{uplot}</script>
<script type="importmap" nonce="{key}">{modules}</script>
<script type="module" nonce="{key}">import "report.js";</script>
</head>
<body><header id="top"></header><main><noscript>This report needs JavaScript.</noscript></main></body>
</html>
"""


def write_report(path: Path) -> Path:
    """`path` is a run's folder, a folder of evaluations, or one evaluation's file of episodes."""
    file, answers = _file_and_answers(path)
    if any(sample["saved_game"] for sample in answers["/api/samples"]):
        with contextlib.suppress(RagenError):  # without the extra, its replays are text
            from ragen.web.diplomacy_map import geometry

            answers["/api/diplomacy/map"] = geometry()
    key = secrets.token_hex(16)
    page = _PAGE.format(
        key=key,
        nonce=f"nonce-{key}",
        styles="".join(_static(f"{name}.css") for name in _STYLES),
        licence=_static("uPlot.LICENSE"),
        uplot=_static("uPlot.iife.min.js"),
        answers=to_json(answers).replace("<", "\\u003c"),  # no text can close the element
        modules=json.dumps({"imports": _modules("report.js", {})}),
    )
    try:
        write_atomically(file, page.encode())
    except OSError as error:
        raise ConfigError(
            f"Cannot write {file}: {error.strerror}. Copy {path} to a folder that you can write."
        ) from None
    return file


def _file_and_answers(path: Path) -> tuple[Path, dict[str, Any]]:
    if is_run(path):
        return path / "report.html", _about_run(Library(path).runs()[0])
    if is_evaluation(path):
        own = [found for found in Library(path.parent).evaluations() if found.name == path.name]
        return path.with_suffix(".report.html"), _about_evaluations(own)
    runs_inside = find_runs(path)
    if not runs_inside and (found := Library(path).evaluations()):
        return path / "report.html", _about_evaluations(found)
    example = "".join(f", such as {run}" for run in runs_inside[:1])
    raise ConfigError(
        f"{path} is not a run or an evaluation. Give a folder that holds run.json{example}, "
        "or the output.dir of `ragen eval`, or one of the .jsonl files in it."
    )


def _about_run(run: ServedRun) -> dict[str, Any]:
    details, samples = runs.details(run), list(_samples(run))
    answers = {"/api/run": details, "/api/curves": chosen_curves(run, details["metrics"]), "/api/samples": samples}
    with contextlib.suppress(RagenError):
        answers["/api/league"] = runs.league(run)
    return answers


def _about_evaluations(found: list[ServedEvaluation]) -> dict[str, Any]:
    """The newest come first, and only those have replays."""
    details = {evaluation: evaluations.details(evaluation) for evaluation in found}
    newest = sorted(found, key=lambda evaluation: details[evaluation]["updated"] or 0, reverse=True)
    samples = [sample for evaluation in newest[:EVALUATIONS_REPLAYED] for sample in _samples(evaluation)]
    return {"/api/evaluations": [details[evaluation] for evaluation in newest], "/api/samples": samples}


def _samples(run: ServedRun) -> Iterator[dict[str, Any]]:
    """For each tag, the last validation's best episode and its worst, after the first try at the best one's task.

    A run with no validation gives its training episodes.
    """
    mode: Mode = "val" if run.saved_steps("val") else "train"
    if not (steps := run.saved_steps(mode)):
        return
    first, last = StepEpisodes(run, mode, steps[0]), StepEpisodes(run, mode, steps[-1])
    early, late, chosen = _learners(first), _learners(last), list[tuple[StepEpisodes, int]]()
    for tag in itertools.islice(dict.fromkeys(header.tag for header in late.values()), MOST_TAGS):
        lines = [line for line in late if late[line].tag == tag]
        scored = [line for line in lines if late[line].score is not None]
        ranked = sorted(scored or lines, key=lambda line: late[line].score or 0.0)
        before = sorted((n for n in early if early[n].tag == tag), key=lambda n: early[n].seed != late[ranked[-1]].seed)
        chosen += [*((first, line) for line in before[:1] if first != last), (last, ranked[-1]), (last, ranked[0])]
    for batch, line in dict.fromkeys(chosen):
        with contextlib.suppress(RagenError):
            yield replay(batch, line)


def _learners(batch: StepEpisodes) -> dict[int, EpisodeHeader]:
    with contextlib.suppress(RagenError, OSError):
        return {line: header for line, header in batch.headers() if header and not header.is_opponent}
    return {}


def _static(name: str) -> str:
    return (STATIC / name).read_text(encoding="utf-8")


def _modules(name: str, found: dict[str, str]) -> dict[str, str]:
    """`name` and all that it imports, as data URLs. These have no folder, so they import each other by name alone."""
    source = _static(name)
    found[name] = "data:text/javascript;base64," + base64.b64encode(_IMPORT.sub(r"\1", source).encode()).decode()
    for other in _IMPORT.findall(source):
        if other not in found:
            _modules(other, found)
    return found
