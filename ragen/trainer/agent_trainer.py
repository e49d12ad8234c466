"""The training loop."""

import logging
import time
from dataclasses import dataclass
from pathlib import Path

from omegaconf import DictConfig

from ragen.llm_agent.scores import rollout_metrics
from ragen.settings.schema import Config
from ragen.settings.stored import checkpoints_in
from ragen.settings.validation import validate
from ragen.tracking.console import report_steps
from ragen.tracking.run_folder import RunFolder
from ragen.trainer.learning import Learning
from ragen.trainer.metrics import Metrics
from ragen.trainer.preflight import preflight
from ragen.trainer.session import Session, open_session
from ragen.workers.hardware import Hardware

log = logging.getLogger(__name__)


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
        self.config = validate(config)
        self.hardware = hardware or preflight(self.config, training=True)
        self.run = RunFolder(self.config)

    def fit(self) -> TrainResult:
        trainer = self.config.trainer
        first = 0 if trainer.val_before_train or trainer.val_only else 1
        last = 0 if trainer.val_only else trainer.total_training_steps
        started = time.perf_counter()
        with open_session(self.config, self.hardware, training=not trainer.val_only) as session:
            learning = Learning(self.config, session.workers)
            self.run.create()
            log.info("Writing to %s", self.run.path)
            with report_steps(last) as console:
                for step in range(first, last + 1):
                    metrics = Metrics(console.doing)
                    if step > 0:
                        self._train(session, learning, step, metrics)
                    if step == 0 or self._is_due(step, trainer.test_freq):
                        self._validate(session, step, metrics)
                    if step > 0 and self._is_due(step, trainer.save_freq):
                        with metrics.timed("save_checkpoint"), self.run.new_checkpoint(step) as folder:
                            session.workers.save_actor(folder / "actor")
                    metrics["timing_s/total"] = time.perf_counter() - started
                    self.run.log_metrics(step, metrics)
                    console.step(step, metrics)
        checkpoints = checkpoints_in(self.run.path)
        return TrainResult(self.run.path, checkpoints[-1] / "actor" if checkpoints else None, dict(metrics))

    def _train(self, session: Session, learning: Learning, step: int, metrics: Metrics) -> None:
        computed_before = session.workers.tokens_computed
        with metrics.timed("step"):
            with metrics.timed("gen"):
                groups = session.rollout()
            metrics.add("train", rollout_metrics(groups))
            advantages = learning.learn(groups, step, metrics)
            self.run.log_episodes("train", step, groups, advantages)
        metrics.describe_speed(groups, session.workers.tokens_computed - computed_before)

    def _validate(self, session: Session, step: int, metrics: Metrics) -> None:
        with metrics.timed("testing"):
            groups, scores = session.validate()
            self.run.log_episodes("val", step, groups)
        metrics.update(scores)

    def _is_due(self, step: int, frequency: int) -> bool:
        return frequency > 0 and (step % frequency == 0 or step == self.config.trainer.total_training_steps)
