"""Evaluates a model, a checkpoint or all of a run's checkpoints on the validation tasks."""

import contextlib
import itertools
import logging
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from ragen.env.data.locations import is_on_hub
from ragen.env.data.pool import Hashes
from ragen.errors import ConfigError, RagenError
from ragen.llm_agent.scores import by_task
from ragen.llm_agent.tasks import TaskLists, data_of
from ragen.rollout import Group
from ragen.runtime.paired import (
    LabelledScores,
    PairedComparison,
    PairedDifference,
    TaskScore,
    TaskScores,
    pair,
    write_scores,
)
from ragen.runtime.session import Session, TrainingRows, open_session
from ragen.settings.loading import load_config
from ragen.settings.schema import Config
from ragen.settings.schema.run import OutputConfig
from ragen.settings.stored import run_of, step_of
from ragen.tracking.atomic_writes import explain_disk_full, write_atomically
from ragen.tracking.console import api_summary, evaluation_table
from ragen.tracking.episodes import to_json, write_episodes, write_games, write_tokenizer, write_tokens
from ragen.tracking.manifest import write_config
from ragen.tracking.reading import EVALUATION_METRICS
from ragen.workers.hardware import Hardware

log = logging.getLogger(__name__)


class Evaluation(NamedTuple):
    metrics: dict[str, float]
    """Under the names that they have in training."""
    file: Path
    """Its episodes. The metrics and each task's score are beside it."""


def run_evaluation(config: Config, hardware: Hardware) -> dict[str, float]:
    return evaluate_model(config, hardware).metrics


def evaluate_model(config: Config, hardware: Hardware) -> Evaluation:
    """Play the validation tasks, then print and save the scores."""
    config, trained = with_training_data(config)
    with open_session(config, hardware, training=False, trained=trained) as session:
        groups, metrics, scores = _validate(session)
    table = evaluation_table(metrics, _task_counts(scores), config.es_manager.val.group_size)
    log.info("\n%s\n%s", table, _coverage(session))
    if session.api is not None:
        log.info("%s", api_summary(metrics))
    file = _save(config, session, groups, metrics, scores)
    log.info(
        "The rollouts took %.1f s. They are in %s, with all metrics beside them.", metrics["timing_s/testing"], file
    )
    return Evaluation(metrics, file)


def run_evaluations(config: Config, hardware: Hardware, checkpoints: Sequence[Path]) -> dict[int, dict[str, float]]:
    """As `run_evaluation`, for each of one run's `global_step_N` folders, each paired with the first."""
    config, trained = with_training_data(config)
    by_step: dict[int, dict[str, float]] = {}
    name, first, changes = Path(config.output.filename), None, list[PairedDifference]()
    with contextlib.closing(_sessions(config, hardware, checkpoints, trained)) as sessions:
        for checkpoint, session in zip(checkpoints, sessions, strict=True):
            groups, metrics, scores = _validate(session)
            step = step_of(checkpoint)
            output = {"filename": str(name.with_stem(f"{name.stem}_step_{step}"))}
            own = _with_model(config, checkpoint / "actor").with_changes({"output": output})
            file = _save(own, session, groups, metrics, scores)
            header, *rows = evaluation_table(metrics, _task_counts(scores), config.es_manager.val.group_size).split(
                "\n"
            )
            if first is None:
                first = LabelledScores(f"step {step}", scores)
                log.info("\n%-7s %s", "step", header)
            else:
                changes += pair(first, LabelledScores(f"step {step}", scores)).rows
            for row in rows:
                log.info("%-7d %s", step, row)
            by_step[step] = metrics
    log.info("%s", _coverage(session))
    if changes:
        log.info("%s\n", PairedComparison(changes, []))
    log.info("The episodes and all metrics of each step are in %s", file.parent)
    if len(by_step) == 1:
        log.info("The run has one checkpoint. To keep more, train with trainer.max_actor_ckpt_to_keep=null.")
    return by_step


def _sessions(
    config: Config, hardware: Hardware, checkpoints: Sequence[Path], trained: TrainingRows
) -> Generator[Session, None, None]:
    """A session on each checkpoint in turn. If the engine can swap models, one session serves them all."""
    paths = deque(str(checkpoint / "actor") for checkpoint in checkpoints)
    while paths:
        with open_session(_with_model(config, paths.popleft()), hardware, training=False, trained=trained) as session:
            yield session
            while paths and session.workers.can_load_another:
                session.workers.load_another(paths.popleft())
                yield session


def _with_model(config: Config, path: str | Path) -> Config:
    return config.with_changes({"model_path": str(path), "actor_rollout_ref": {"model": {"path": str(path)}}})


def _validate(session: Session) -> tuple[list[Group], dict[str, float], TaskScores]:
    started, tasks = time.perf_counter(), session.proxy.val_es_manager.next_tasks()
    groups, metrics = session.validate()
    scores: TaskScores = {}
    for group in by_task(groups, len(tasks)):
        success = fmean(episode.outcome == "success" for episode in group.episodes)
        scores.setdefault(group.tag, {})[tasks[group.id].name] = TaskScore(group.id, success)
    return groups, metrics | {"timing_s/testing": time.perf_counter() - started}, scores


def _task_counts(scores: TaskScores) -> dict[str, int]:
    return {tag: len(tasks) for tag, tasks in scores.items()}


def _coverage(session: Session) -> str:
    lines = [f"{tag} is scored on {text}\n" for tag, text in session.proxy.val_es_manager.coverage.items()]
    return "".join(["\n", *lines]) if lines else ""


def _save(config: Config, session: Session, groups: list[Group], metrics: dict[str, float], scores: TaskScores) -> Path:
    """The metrics go last, because the viewer lists an evaluation once it has them."""
    file = _output_file(config.output)
    with explain_disk_full(file.parent, "Free some space, or set output.dir."):
        write_episodes(file, groups)
        write_games(file.with_suffix(".games.jsonl"), groups)
        if session.api is None:
            write_tokens(file.with_suffix(".safetensors"), groups, {})
            write_tokenizer(file.with_suffix(".tokenizer.json"), session.proxy.tokenizer)
        write_config(file.with_suffix(".config.yaml"), config)
        write_scores(file, scores)
        write_atomically(file.with_suffix(EVALUATION_METRICS), to_json(metrics).encode())
    return file


def _output_file(output: OutputConfig) -> Path:
    """With a timestamp, a name that no earlier evaluation has."""
    file = Path(output.dir).expanduser() / output.filename
    if not output.append_timestamp:
        return file
    stem = file.stem + time.strftime("_%Y%m%d_%H%M%S")
    names = (file.with_stem(f"{stem}_{count}" if count > 1 else stem) for count in itertools.count(1))
    return next(name for name in names if not name.exists())


_ABOUT_THE_RUNS_FILES = ("val_data_path", "val_split", "val_columns", "max_instances")


def with_training_data(config: Config) -> tuple[Config, TrainingRows]:
    """The config to evaluate with, and the dataset rows to leave out because the model was trained on them.

    Those are the training rows of the model's own run, and of the run in `es_manager.held_out_from`.
    """
    model, named = Path(config.actor_rollout_ref.model.path), config.es_manager.held_out_from
    if named and not _is_checkpoint(Path(named)):
        raise ConfigError(f"es_manager.held_out_from is {named}, which is no run or checkpoint. Correct the path.")
    tags, rows = config.es_manager.played_tags(training=False), list[Hashes]()
    checkpoints = {run_of(path): path for path in (model, Path(named or model)) if _is_checkpoint(path)}
    for checkpoint in checkpoints.values() if any(data_of(config, tag) for tag in tags) else ():
        run = _with_moved_files(load_config(str(checkpoint.absolute())), config)
        if named and checkpoint == Path(named):
            config = _with_named_files(config, run)
        rows += _training_rows(run, config)
    return config, lambda: np.concatenate(rows) if rows else None


def _is_checkpoint(path: Path) -> bool:
    return path.is_dir() and run_of(path) is not None


def _with_moved_files(run: Config, config: Config) -> Config:
    """Where a training file is gone and the evaluation names one of that name elsewhere, that is the same file."""
    given = (data_of(config, tag).get("data_path") for tag in config.es_manager.played_tags())
    by_name = {Path(path).name: path for path in given if path and Path(path).expanduser().exists()}
    for tag in run.es_manager.train_tags():
        for key, path in (run.custom_envs[tag].env_config or {}).items():
            is_local = key.endswith("path") and isinstance(path, str) and not is_on_hub(path)  # or one of its aliases
            if is_local and Path(path).name in by_name and not Path(path).expanduser().exists():
                run = _with_settings(run, tag, {key: by_name[Path(path).name]})
    return run


def _with_named_files(config: Config, run: Config) -> Config:
    """If the user names another `data_path` or `split`, drop the run's validation settings so that it is scored."""
    for tag in run.custom_envs.keys() & set(config.es_manager.played_tags(training=False)):
        now, then = config.custom_envs[tag].env_config or {}, run.custom_envs[tag].env_config or {}
        is_alike = config.custom_envs[tag].env_type == run.custom_envs[tag].env_type
        new, old = data_of(config, tag), data_of(run, tag) if is_alike else {}
        if "data_path" in new and any(new.get(key) != old.get(key) for key in ("data_path", "split")):
            inherited = [key for key in _ABOUT_THE_RUNS_FILES if key in then and now.get(key) == then[key]]
            config = _with_settings(config, tag, dict.fromkeys(inherited))
    return config


def _training_rows(run: Config, config: Config) -> Iterator[Hashes]:
    """The hashes of the run's training rows. An unreadable file is an error only if it is also being scored."""
    lists = TaskLists(run)
    scored = [data_of(config, tag) for tag in config.es_manager.played_tags(training=False)]
    for tag in run.es_manager.train_tags():
        own: dict[str, str] = {}
        try:
            if (own := data_of(run, tag)).get("data_path") and (rows := lists.trained_hashes([tag])) is not None:
                yield rows
        except RagenError as error:
            if {key: value for key, value in own.items() if key != "val_data_path"} in scored and own:
                raise
            log.warning("The tasks cannot be checked against the run's training data for %s. %s", tag, error)


def _with_settings(config: Config, tag: str, settings: dict[str, Any]) -> Config:
    return config.with_changes({"custom_envs": {tag: {"env_config": settings}}})
