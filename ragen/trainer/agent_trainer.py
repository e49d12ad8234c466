"""The trainer: it owns the run folder, and starts the training loop again when a worker dies."""

import itertools
import logging
from dataclasses import dataclass
from pathlib import Path

from omegaconf import DictConfig

from ragen.errors import ClusterError, WorkerDied
from ragen.model.limits import within_positions
from ragen.settings.schema import Config
from ragen.settings.stored import checkpoints_in, read_json
from ragen.settings.validation import validate
from ragen.tracking.run_folder import STATE_FILE, RunFolder
from ragen.tracking.start_model import keep_start_model
from ragen.tracking.trackers.group import Trackers
from ragen.tracking.whole_files import naming_a_full_disk
from ragen.trainer.league_checks import check_league
from ragen.trainer.loop import TrainingLoop
from ragen.trainer.pinning import pinned, record_pins, with_stored_shape
from ragen.trainer.preflight import preflight
from ragen.trainer.session import open_session
from ragen.workers.hardware import Hardware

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


class RayAgentTrainer:
    """StarPO: roll out groups of episodes, learn from them, and repeat."""

    def __init__(self, config: Config | DictConfig, hardware: Hardware | None = None) -> None:
        """`hardware` is the result of `preflight`, where the caller has run it already."""
        self.config = with_stored_shape(validate(config))
        self.hardware = hardware or preflight(self.config, training=True)
        check_league(self.config)
        self.run = RunFolder(self.config)

    def fit(self) -> TrainResult:
        """Train to `trainer.total_training_steps`, from the folder's last checkpoint if it has one."""
        allowed = self.config.trainer.max_restarts
        trackers = Trackers(self.config, self.run.path)
        with naming_a_full_disk(self.run.path, _TO_SAVE_SPACE), self.run.claimed(), trackers:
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
