"""A step of reinforcement learning, and what one step hands on to the next."""

import functools
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from ragen.rollout import Group
from ragen.settings.schema import Config
from ragen.trainer.collapse import CollapseWatch
from ragen.trainer.cross_scoring import measure_information
from ragen.trainer.drift import DriftWatch
from ragen.trainer.learning import Learning
from ragen.trainer.metrics import Metrics
from ragen.trainer.probe import probe
from ragen.trainer.session import Session
from ragen.trainer.updates import Advantages

log = logging.getLogger(__name__)


class Reinforcement:
    def __init__(self, config: Config, session: Session) -> None:
        self._config = config
        self._session = session
        self._envs = session.proxy.train_es_manager
        self._learning = Learning(config, session.workers, functools.partial(probe, session.proxy))
        self._watch = CollapseWatch(config.collapse_detection.window)
        self._drift = DriftWatch(session.workers.config, session.workers.hardware.dtype)
        self._empty_steps = 0

    @property
    def is_exhausted(self) -> bool:
        return self._empty_steps >= self._config.actor_rollout_ref.rollout.rollout_filter_empty_stop_steps

    def collect(self, step: int) -> list[Group]:
        """A batch starts at most `max_lag` steps before its own, and a step makes one version: that bounds the lag."""
        proxy, trainer = self._session.proxy, self._config.trainer
        proxy.step = step - 1
        if trainer.max_lag:
            proxy.play_ahead(through=min(step + trainer.max_lag, trainer.total_training_steps))
        return self._session.rollout()

    def learn(self, groups: Sequence[Group], step: int, metrics: Metrics) -> Advantages:
        frequency = self._config.collapse_detection.compute_freq
        if frequency > 0 and step % frequency == 0:
            with metrics.timed("collapse"):
                metrics.add("collapse", measure_information(groups, self._config, self._session))
        advantages = self._learning.learn(groups, step, metrics)
        self._drift.observe(step, metrics)
        metrics.add("curriculum", self._envs.curriculum.observe(step, groups, self._envs.task_keys, self._envs.stage))
        metrics.add("collapse", self._watch.observe(step, metrics))
        self._empty_steps = 0 if metrics["rollout/kept_groups"] else self._empty_steps + 1
        if self.is_exhausted:
            log.warning(
                "The filter has kept nothing for %d steps, so training stops here. Unless the tasks are all solved, "
                "try easier tasks, a warm start, or a larger es_manager.train.group_size.",
                self._empty_steps,
            )
        return advantages

    def state(self) -> dict[str, Any]:
        return {
            "tasks_drawn": self._envs.tasks_drawn,
            "kl_coef": self._learning.kl.coefficient,
            "empty_steps": self._empty_steps,
            "curriculum": self._envs.curriculum.state(),
            "collapse": self._watch.state(),
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        """What `state` lacks starts afresh: it may be from a supervised run."""
        self._envs.tasks_drawn = state.get("tasks_drawn", 0)
        self._empty_steps = state.get("empty_steps", 0)
        self._learning.kl.restore(state.get("kl_coef", 0.0))
        if "curriculum" in state:
            self._envs.curriculum.restore(state["curriculum"])
            self._watch.restore(state["collapse"])
