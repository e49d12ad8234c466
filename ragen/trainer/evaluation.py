"""Evaluates a model, a checkpoint or all of a run's checkpoints on the validation tasks."""

import contextlib
import itertools
import logging
import time
from collections import deque
from collections.abc import Generator, Sequence
from pathlib import Path

from ragen.llm_agent.scores import by_tag
from ragen.rollout import Group
from ragen.settings.schema import Config
from ragen.settings.schema.run import OutputConfig
from ragen.settings.stored import step_of
from ragen.tracking.console import api_summary, evaluation_table
from ragen.tracking.episodes import to_json, write_episodes, write_games, write_tokens
from ragen.tracking.whole_files import naming_a_full_disk, write_whole
from ragen.trainer.session import Session, open_session
from ragen.workers.hardware import Hardware

log = logging.getLogger(__name__)


def run_evaluation(config: Config, hardware: Hardware) -> dict[str, float]:
    """Print and save the scores, and return them under the names that they have in training."""
    with open_session(config, hardware, training=False) as session:
        groups, metrics = _validate(session)
    log.info("\n%s\n", evaluation_table(metrics, _task_counts(groups), config.es_manager.val.group_size))
    if session.api is not None:
        log.info("%s", api_summary(metrics))
    file = _save(config.output, groups, metrics, has_tokens=session.api is None)
    log.info(
        "The rollouts took %.1f s. They are in %s, with all metrics beside them.", metrics["timing_s/testing"], file
    )
    return metrics


def run_evaluations(config: Config, hardware: Hardware, checkpoints: Sequence[Path]) -> dict[int, dict[str, float]]:
    """As `run_evaluation`, for each of one run's `global_step_N` folders. Rows are printed as they come."""
    scores: dict[int, dict[str, float]] = {}
    name = Path(config.output.filename)
    with contextlib.closing(_sessions(config, hardware, checkpoints)) as sessions:
        for step, session in zip(map(step_of, checkpoints), sessions, strict=True):
            groups, metrics = _validate(session)
            output = config.output.with_changes({"filename": str(name.with_stem(f"{name.stem}_step_{step}"))})
            file = _save(output, groups, metrics, has_tokens=True)
            header, *rows = evaluation_table(metrics, _task_counts(groups), config.es_manager.val.group_size).split(
                "\n"
            )
            if not scores:
                log.info("\n%-7s %s", "step", header)
            for row in rows:
                log.info("%-7d %s", step, row)
            scores[step] = metrics
    log.info("\nThe episodes and all metrics of each step are in %s", file.parent)
    if len(scores) == 1:
        log.info("The run has one checkpoint. To keep more, train with trainer.max_actor_ckpt_to_keep=null.")
    return scores


def _sessions(config: Config, hardware: Hardware, checkpoints: Sequence[Path]) -> Generator[Session, None, None]:
    """A session on each checkpoint in turn. It is the same one throughout, if its engine can change models."""
    paths = deque(str(checkpoint / "actor") for checkpoint in checkpoints)
    while paths:
        own = config.with_changes({"actor_rollout_ref": {"model": {"path": paths.popleft()}}})
        with open_session(own, hardware, training=False) as session:
            yield session
            while paths and session.workers.can_load_another:
                session.workers.load_another(paths.popleft())
                yield session


def _validate(session: Session) -> tuple[list[Group], dict[str, float]]:
    started = time.perf_counter()
    groups, metrics = session.validate()
    return groups, metrics | {"timing_s/testing": time.perf_counter() - started}


def _task_counts(groups: list[Group]) -> dict[str, int]:
    return {tag: len(tagged) for tag, tagged in by_tag(groups).items()}


def _save(output: OutputConfig, groups: list[Group], metrics: dict[str, float], has_tokens: bool) -> Path:
    file = _output_file(output)
    with naming_a_full_disk(file.parent, "Free some space, or set output.dir."):
        write_episodes(file, groups)
        write_games(file.with_suffix(".games.jsonl"), groups)
        if has_tokens:
            write_tokens(file.with_suffix(".safetensors"), groups, {})
        write_whole(file.with_suffix(".metrics.json"), to_json(metrics).encode())
    return file


def _output_file(output: OutputConfig) -> Path:
    """With a timestamp, a name that no earlier evaluation has."""
    file = Path(output.dir).expanduser() / output.filename
    if not output.append_timestamp:
        return file
    stem = file.stem + time.strftime("_%Y%m%d_%H%M%S")
    names = (file.with_stem(f"{stem}_{count}" if count > 1 else stem) for count in itertools.count(1))
    return next(name for name in names if not name.exists())
