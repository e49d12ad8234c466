"""The trainer and its loop, which repeats a step, validates and saves. The step itself is in `rl_step.py`.

Nothing here imports torch before the settings have been checked, so that a mistake in them is reported at once.
"""

import contextlib
import itertools
import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from ragen.errors import ClusterError, Interrupted, WorkerDied
from ragen.league.training import LeagueTraining, check_league
from ragen.patches.collector import gc_frozen
from ragen.rollout import Group
from ragen.runtime.metrics import Metrics
from ragen.runtime.pinning import keep_start_model, pinned, record_pins, with_stored_shape
from ragen.runtime.preflight import preflight
from ragen.runtime.session import Session, open_session
from ragen.seeds import derive_seed, seeded_globals
from ragen.settings.schema import Config
from ragen.settings.stored import checkpoints_in, read_json
from ragen.settings.validation import validate
from ragen.tracking.atomic_writes import explain_disk_full
from ragen.tracking.console import report_steps
from ragen.tracking.run_folder import STATE_FILE, RunFolder
from ragen.tracking.trackers.group import Trackers
from ragen.trainer.monitors.divergence import DivergenceMonitor
from ragen.trainer.sft.demonstrations import check_demonstrations
from ragen.trainer.stopping import StopRequest

log = logging.getLogger(__name__)

_TO_SAVE_SPACE = (
    "The last checkpoint is unharmed. Free some space, such as the run's abandoned/ folder, and resume. "
    "To need less, lower trainer.max_actor_ckpt_to_keep or raise trainer.save_episodes_freq."
)


@dataclass(frozen=True)
class TrainResult:
    run_dir: Path
    checkpoint: Path | None
    """The last actor that was saved, which loads with `from_pretrained`."""
    metrics: dict[str, float]
    """Those of the last step. `metrics.jsonl` has every step's."""


def train(config: Config) -> TrainResult:
    return RayAgentTrainer(config).fit()


class RayAgentTrainer:
    """Owns a run: it checks the config, starts the workers and the loop, and starts both again if a worker dies."""

    def __init__(self, config: Config | DictConfig) -> None:
        self.config = with_stored_shape(validate(config))
        self.hardware = preflight(self.config, training=True, also_check=check_demonstrations)
        check_league(self.config)
        self.run = RunFolder(self.config)

    def fit(self) -> TrainResult:
        """Train to `trainer.total_training_steps`, from the folder's last checkpoint if it has one."""
        allowed = self.config.trainer.max_restarts
        trackers = Trackers(self.config, self.run.path)
        with explain_disk_full(self.run.path, _TO_SAVE_SPACE), self.run.claimed(), trackers:
            for restarts in itertools.count():
                try:
                    self._train_from_last_checkpoint(trackers)
                    break
                except WorkerDied as death:
                    if restarts == allowed:
                        raise WorkerDied(f"{death} All {allowed} of trainer.max_restarts are used.") from None
                    log.warning("%s Restarting (%d of %d).", death, restarts + 1, allowed)
                except ClusterError as error:
                    raise ClusterError(f"{error}{self._how_to_resume()}") from None
        checkpoints, lines = checkpoints_in(self.run.path), self.run.read_metrics()
        metrics = {name: value for line in lines[-1:] for name, value in line.items() if name != "step"}
        return TrainResult(self.run.path, checkpoints[-1] / "actor" if checkpoints else None, metrics)

    def _how_to_resume(self) -> str:
        name = self.config.trainer.experiment_name
        saved = checkpoints_in(self.run.path)
        return f"\nTo go on from {saved[-1]}, run this again with trainer.experiment_name={name}" if saved else ""

    def _train_from_last_checkpoint(self, trackers: Trackers) -> None:
        from ragen.model.limits import within_positions

        trainer, checkpoint = self.config.trainer, self.run.starting_point()
        state = read_json(checkpoint / STATE_FILE, "step", "policy_version", "seconds") if checkpoint else {"step": 0}
        if state["step"] >= trainer.total_training_steps and not trainer.val_only:
            log.info("%s is at step %d. To go on, raise trainer.total_training_steps.", checkpoint, state["step"])
            return
        config = within_positions(pinned(keep_start_model(self.config, self.run.path), self.run), training=True)
        with open_session(config, self.hardware, training=bool(checkpoint) or not trainer.val_only) as session:
            loop = TrainingLoop(config, session, self.run, trackers)
            if checkpoint:
                log.info("Resuming from %s", checkpoint)
                loop.restore(checkpoint, state)
            self.run.begin()
            record_pins(config, self.run.path)
            self.run.keep_tokenizer(session.proxy.tokenizer)
            log.info("Writing to %s", self.run.path)
            trackers.begin(state["step"])
            loop.run()


class TrainingLoop:
    """Runs the steps that are left, with the validations, checkpoints and league matches that fall due between them."""

    def __init__(self, config: Config, session: Session, folder: RunFolder, trackers: Trackers | None = None) -> None:
        from ragen.trainer.rl_step import RLStep
        from ragen.trainer.sft.step import SFTStep

        self._config = config.trainer
        self._stop = StopRequest()
        self._session = session
        self._folder = folder
        self._trackers = trackers or Trackers(config, folder.path)  # which is idle until it has begun
        self._training_step = (SFTStep if config.sft.source else RLStep)(config, session, self._stop)
        has_league = config.league.enable and not config.trainer.val_only
        self._league = LeagueTraining(config, session) if has_league else None
        self._divergence = DivergenceMonitor(config)
        self._state: Mapping[str, Any] = {"step": 0, "seconds": 0.0}
        """As of the last whole step. Every random number derives from the seed and the step, so none is in it."""
        self._saved_step = 0

    def restore(self, checkpoint: Path, state: Mapping[str, Any]) -> None:
        self._session.workers.restore(checkpoint, state)
        self._training_step.restore(state)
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
        with self._stop.listening(), gc_frozen(), report_steps(last) as console:
            try:
                for step in range(first, last + 1):
                    metrics = Metrics(step, console.doing, started)
                    if step == done:
                        with self._stop.interruptible():
                            validated = self._validate(step, metrics)
                        self._log(step, metrics, validated)
                    else:
                        self._train_validate_and_save(step, metrics)
                    console.step(step, metrics)
                    if step > done and self._training_step.is_exhausted:
                        break
            except Interrupted:
                self._session.proxy.cancel()
                self._save_on_the_way_out()
                raise

    def _train_validate_and_save(self, step: int, metrics: Metrics) -> None:
        self._train(step, metrics)
        self._divergence.observe(step, metrics)
        if self._league:
            self._league.finish_step(self._is_last(step), metrics)
        validated = self._validate(step, metrics) if self._is_due(step, self._config.test_freq) else []
        position = {"step": step, **self._session.workers.state(), "seconds": metrics.elapsed()}
        position["divergence"] = self._divergence.state()
        self._state = position | self._training_step.state() | (self._league.state() if self._league else {})
        if not self._is_due(step, self._config.save_freq):
            self._log(step, metrics, validated)
            return
        with self._folder.new_checkpoint(step, self._state) as folder:
            with metrics.timed("save_checkpoint"):
                self._session.workers.save(folder, self._folder.checkpoint(step))
            self._log(step, metrics, validated)  # before the checkpoint counts, or a kill just after would lose this
        self._note_saved(step)
        if self._league:
            self._league.free_disk()  # deletes the members that only pruned checkpoints used

    def _train(self, step: int, metrics: Metrics) -> None:
        workers = self._session.workers
        computed_before, busy_before = workers.tokens_computed, workers.busy_seconds()
        # Plug-ins may draw from the global generators. With lag, so do environments meanwhile, so they are left alone.
        seeded = seeded_globals(derive_seed("learn", self._config.seed, step))
        with metrics.timed("step"), contextlib.nullcontext() if self._config.max_lag else seeded:
            groups, advantages = self._training_step.run(metrics)
            if self._league:
                self._league.rate(groups, step, metrics)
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
        return step == self._config.total_training_steps or self._training_step.is_exhausted
