"""The training loop: collect, learn, validate, save."""

import contextlib
import logging
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ragen.errors import Interrupted
from ragen.patches.collector import sparing_what_is_loaded
from ragen.rollout import Group
from ragen.seeds import derive_seed, seeded_globals
from ragen.settings.schema import Config
from ragen.tracking.console import report_steps
from ragen.tracking.run_folder import RunFolder
from ragen.tracking.trackers.group import Trackers
from ragen.trainer.divergence import DivergenceMonitor
from ragen.trainer.imitation import Imitation
from ragen.trainer.league_play import LeaguePlay
from ragen.trainer.metrics import Metrics
from ragen.trainer.reinforcement import Reinforcement
from ragen.trainer.session import Session
from ragen.trainer.stopping import StopRequest

log = logging.getLogger(__name__)


class TrainingLoop:
    def __init__(self, config: Config, session: Session, folder: RunFolder, trackers: Trackers | None = None) -> None:
        self._config = config.trainer
        self._session = session
        self._folder = folder
        self._trackers = trackers or Trackers(config, folder.path)  # which is idle until it has begun
        self._method = Imitation(config, session) if config.sft.source else Reinforcement(config, session)
        has_league = config.league.enable and not config.trainer.val_only
        self._league = LeaguePlay(config, session) if has_league else None
        self._divergence = DivergenceMonitor(config)
        self._stop = StopRequest()
        self._state: Mapping[str, Any] = {"step": 0, "seconds": 0.0}
        """As of the last whole step. Every random number derives from the seed and the step, so none is in it."""
        self._saved_step = 0

    def restore(self, checkpoint: Path, state: Mapping[str, Any]) -> None:
        self._session.workers.restore(checkpoint, state)
        self._method.restore(state)
        if "divergence" in state:
            self._divergence.restore(state["divergence"])
        if self._league:
            self._league.restore(state, checkpoint)
        self._state, self._saved_step = state, state["step"]

    def run(self) -> None:
        config, done = self._config, self._state["step"]
        first = done if config.val_only or (config.val_before_train and done == 0) else done + 1
        last = done if config.val_only else config.total_training_steps
        started = time.perf_counter() - self._state["seconds"]
        if self._league:
            self._league.begin()
        with self._stop.listening(), sparing_what_is_loaded(), report_steps(last) as console:
            try:
                for step in range(first, last + 1):
                    metrics = Metrics(console.doing, started)
                    if step == done:
                        with self._stop.interruptible():
                            validated = self._validate(step, metrics)
                        self._log(step, metrics, validated)
                    else:
                        self._step(step, metrics)
                    console.step(step, metrics)
                    if step > done and self._method.is_exhausted:
                        break
            except Interrupted:
                self._session.proxy.cancel()
                self._save_on_the_way_out()
                raise

    def _step(self, step: int, metrics: Metrics) -> None:
        self._train(step, metrics)
        self._divergence.observe(step, metrics)
        if self._league:
            self._league.finish_step(self._is_last(step), metrics)
        validated = self._validate(step, metrics) if self._is_due(step, self._config.test_freq) else []
        position = {"step": step, **self._session.workers.state(), "seconds": metrics.elapsed()}
        position["divergence"] = self._divergence.state()
        self._state = position | self._method.state() | (self._league.state() if self._league else {})
        if not self._is_due(step, self._config.save_freq):
            self._log(step, metrics, validated)
            return
        with self._folder.new_checkpoint(step, self._state) as folder:
            with metrics.timed("save_checkpoint"):
                self._session.workers.save(folder, self._folder.checkpoint(step))
            self._log(step, metrics, validated)  # before the checkpoint counts, or a kill just after would lose this
        self._note_saved(step)
        if self._league:
            self._league.free_disk()  # of what only the checkpoints that have now gone needed

    def _train(self, step: int, metrics: Metrics) -> None:
        workers = self._session.workers
        computed_before, busy_before = workers.tokens_computed, workers.busy_seconds()
        with metrics.timed("step"):
            with metrics.timed("gen"), self._stop.interruptible():
                groups = self._method.collect(step)
            if self._league:
                self._league.rate(groups, step, metrics)
            # With lag, environments draw from the shared generators meanwhile, and must not be set back.
            seeded = seeded_globals(derive_seed("learn", self._config.seed, step))
            with contextlib.nullcontext() if self._config.max_lag else seeded:
                advantages = self._method.learn(groups, step, metrics)
            self._folder.log_episodes("train", step, groups, advantages)
        metrics.describe_speed(groups, workers.tokens_computed - computed_before)
        metrics["perf/worker_seconds"] = workers.busy_seconds() - busy_before

    def _validate(self, step: int, metrics: Metrics) -> list[Group]:
        with metrics.timed("testing"):
            groups, scores = self._session.validate()
            self._folder.log_episodes("val", step, groups)
        metrics.update(scores)
        return groups

    def _log(self, step: int, metrics: Metrics, validated: Sequence[Group]) -> None:
        metrics["timing_s/total"] = metrics.elapsed()
        self._folder.log_metrics(step, metrics)
        self._trackers.log(step, metrics, validated)

    def _note_saved(self, step: int) -> None:
        self._saved_step = step
        self._trackers.saved(step, self._folder.checkpoint(step))

    def _save_on_the_way_out(self) -> None:
        step = self._state["step"]
        if step > self._saved_step:
            with self._folder.new_checkpoint(step, self._state) as folder:
                self._session.workers.save(folder, self._folder.checkpoint(step))
            self._note_saved(step)
        if step > 0:
            name = self._config.experiment_name
            log.warning("Stopped after step %d. To go on, run this again with trainer.experiment_name=%s", step, name)

    def _is_due(self, step: int, frequency: int) -> bool:
        return frequency > 0 and (step % frequency == 0 or self._is_last(step))

    def _is_last(self, step: int) -> bool:
        return step == self._config.total_training_steps or self._method.is_exhausted
