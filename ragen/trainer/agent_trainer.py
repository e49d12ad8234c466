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

from ragen.errors import ClusterError, ConfigError, Interrupted, WorkerDied
from ragen.league.training import LeagueTraining, check_league
from ragen.patches.collector import gc_frozen
from ragen.rollout import Group
from ragen.runtime.metrics import Metrics
from ragen.runtime.pinning import keep_borrowed_models, pinned, record_pins, with_stored_shape
from ragen.runtime.preflight import preflight
from ragen.runtime.session import Session, open_session
from ragen.seeds import derive_seed, seeded_globals
from ragen.settings.schema import Config
from ragen.settings.stored import BEST, checkpoints_in, read_json, why_stopped_early
from ragen.settings.validation import validate
from ragen.tracking.atomic_writes import explain_disk_full
from ragen.tracking.console import report_steps
from ragen.tracking.manifest import read_config
from ragen.tracking.run_folder import STATE_FILE, RunFolder, best_record
from ragen.tracking.trackers.group import Trackers
from ragen.trainer.best import BestMetric
from ragen.trainer.epochs import steps_per_epoch, with_steps_of_epochs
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
    """What a training run has left behind."""

    run_dir: Path
    """The run's folder."""
    checkpoint: Path | None
    """The last actor that was saved, which loads with `from_pretrained`."""
    metrics: dict[str, float]
    """The metrics of the last step. `metrics.jsonl` has every step's."""
    best: Path | None = None
    """The actor that was best by `trainer.best_metric`."""


def train(config: Config) -> TrainResult:
    return RayAgentTrainer(config).fit()


class RayAgentTrainer:
    """Owns a run: it checks the config, starts the workers and the loop, and starts both again if a worker dies."""

    def __init__(self, config: Config | DictConfig) -> None:
        self.config = with_stored_shape(validate(config))
        self.hardware = preflight(self.config, training=True, also_check=check_demonstrations)
        check_league(self.config)
        self.config = with_steps_of_epochs(self.config)
        if epochs := self.config.trainer.total_epochs:
            log.info("trainer.total_epochs=%g makes %d steps.", epochs, self.config.trainer.total_training_steps)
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
        best, last = self.run.path / BEST, checkpoints[-1] / "actor" if checkpoints else None
        if record := best_record(best):
            log.info("%s is from step %d, where %s was %.4g.", best, record["step"], record["metric"], record["value"])
        return TrainResult(self.run.path, last, metrics, best / "actor" if record else None)

    def _how_to_resume(self) -> str:
        name = self.config.trainer.experiment_name
        saved = checkpoints_in(self.run.path)
        return f"\nTo go on from {saved[-1]}, run this again with trainer.experiment_name={name}" if saved else ""

    def _why_finished(self, step: int) -> str | None:
        trainer = self.config.trainer
        if step >= trainer.total_training_steps:
            return f". To go on, raise trainer.{'total_epochs' if trainer.total_epochs else 'total_training_steps'}."
        metrics = next((line for line in self.run.read_metrics() if line["step"] == step), {})
        return f": {reason}" if (reason := why_stopped_early(vars(trainer), metrics)) else None

    def _warn_of_another_decay(self) -> None:
        config, steps = self.config, self.config.trainer.total_training_steps
        decays = {config.actor_rollout_ref.actor.optim.warmup_style, config.critic.optim.warmup_style} != {"constant"}
        before = read_config(self.run.path)["trainer"] if decays and checkpoints_in(self.run.path) else {}
        if before.get("total_training_steps", steps) != steps:
            log.warning("The run's length has changed, so its learning rate jumps to the curve of %d steps.", steps)

    def _train_from_last_checkpoint(self, trackers: Trackers) -> None:
        from ragen.model.limits import within_positions

        trainer, checkpoint = self.config.trainer, self.run.starting_point()
        state = read_json(checkpoint / STATE_FILE, "step", "policy_version", "seconds") if checkpoint else {"step": 0}
        if checkpoint and not trainer.val_only:
            if reason := self._why_finished(state["step"]):
                log.info("%s is at step %d%s", checkpoint, state["step"], reason)
                return
            self._warn_of_another_decay()
        config = within_positions(pinned(keep_borrowed_models(self.config, self.run.path), self.run), training=True)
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
        self._best = BestMetric(config.trainer)
        self._steps_per_epoch = steps_per_epoch(config) if config.trainer.total_epochs else None
        self._why_stopped: str | None = None
        self._state: Mapping[str, Any] = {"step": 0, "seconds": 0.0}
        """As of the last whole step. Every random number derives from the seed and the step, so none is in it."""
        self._saved_step = 0

    def restore(self, checkpoint: Path, state: Mapping[str, Any]) -> None:
        self._session.workers.restore(checkpoint, state)
        self._training_step.restore(state)
        self._best.restore(state, best_record(self._folder.path / BEST))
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
                        validated = self._train_validate_and_save(step, metrics)
                    console.step(step, metrics)
                    if validated:
                        self._check_best_metric(metrics)
                    if step > done and self._is_last(step):
                        break
            except Interrupted:
                self._session.proxy.cancel()
                self._save_on_the_way_out()
                raise
        if self._why_stopped and self._state["step"] < last:
            log.info("The run ends at step %d: %s", self._state["step"], self._why_stopped)

    def _train_validate_and_save(self, step: int, metrics: Metrics) -> list[Group]:
        """Returns the groups of its validation, if it had one."""
        self._train(step, metrics)
        self._divergence.observe(step, metrics)
        self._why_stopped = why_stopped_early(vars(self._config), metrics)  # a last step is due to be validated
        validated = self._validate(step, metrics) if self._is_due(step, self._config.test_freq) else []
        is_best = bool(validated) and self._best.observe(metrics)
        self._why_stopped = why_stopped_early(vars(self._config), metrics)
        if self._league:
            self._league.finish_step(self._is_last(step), metrics)
        position = {"step": step, **self._session.workers.state(), "seconds": metrics.elapsed()}
        position |= {"divergence": self._divergence.state(), **self._best.state()}
        self._state = position | self._training_step.state() | (self._league.state() if self._league else {})
        if not (is_best or self._is_due(step, self._config.save_freq)):
            self._log(step, metrics, validated)
            return validated
        with self._folder.new_checkpoint(step, self._state) as folder:
            with metrics.timed("save_checkpoint"):
                self._session.workers.save(folder, self._folder.checkpoint(step))
            self._log(step, metrics, validated)  # before the checkpoint counts, or a kill just after would lose this
        self._note_saved(step)
        if self._league:
            self._league.free_disk()  # deletes the members that only pruned checkpoints used
        return validated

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
        if self._steps_per_epoch:
            metrics["train/epoch"] = float(self._training_step.batches_drawn / self._steps_per_epoch)

    def _check_best_metric(self, metrics: Metrics) -> None:
        try:
            self._best.check(metrics)
        except ConfigError:
            self._save_on_the_way_out()  # a misspelt name should not cost the steps so far
            raise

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
        ends_early = self._training_step.is_exhausted or self._why_stopped is not None
        return ends_early or step == self._config.total_training_steps
