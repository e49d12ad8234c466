"""Evaluates a model or a checkpoint on the validation tasks."""

import itertools
import logging
import time
from pathlib import Path

from ragen.llm_agent.scores import by_tag
from ragen.settings.schema import Config
from ragen.settings.schema.run import OutputConfig
from ragen.tracking.console import api_summary, evaluation_table
from ragen.tracking.episodes import to_json, write_episodes, write_games, write_tokens
from ragen.tracking.whole_files import naming_a_full_disk, write_whole
from ragen.trainer.session import open_session
from ragen.workers.hardware import Hardware

log = logging.getLogger(__name__)


def run_evaluation(config: Config, hardware: Hardware) -> dict[str, float]:
    """Print and save the scores, and return them under the names that they have in training."""
    with open_session(config, hardware, training=False) as session:
        started = time.perf_counter()
        groups, metrics = session.validate()
        metrics["timing_s/testing"] = time.perf_counter() - started
    tasks = {tag: len(tagged) for tag, tagged in by_tag(groups).items()}
    log.info("\n%s\n", evaluation_table(metrics, tasks, config.es_manager.val.group_size))
    if session.api is not None:
        log.info("%s", api_summary(metrics))
    file = _output_file(config.output)
    with naming_a_full_disk(file.parent, "Free some space, or set output.dir."):
        write_episodes(file, groups)
        write_games(file.with_suffix(".games.jsonl"), groups)
        if session.api is None:
            write_tokens(file.with_suffix(".safetensors"), groups, {})
        write_whole(file.with_suffix(".metrics.json"), to_json(metrics).encode())
    log.info(
        "The rollouts took %.1f s. They are in %s, with all metrics beside them.", metrics["timing_s/testing"], file
    )
    return metrics


def _output_file(output: OutputConfig) -> Path:
    """With a timestamp, a name that no earlier evaluation has."""
    file = Path(output.dir).expanduser() / output.filename
    if not output.append_timestamp:
        return file
    stem = file.stem + time.strftime("_%Y%m%d_%H%M%S")
    names = (file.with_stem(f"{stem}_{count}" if count > 1 else stem) for count in itertools.count(1))
    return next(name for name in names if not name.exists())
