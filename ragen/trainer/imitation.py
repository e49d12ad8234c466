"""A step of supervised fine-tuning, on demonstrations."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ragen.algo.batch import Batch
from ragen.algo.credit import Credit
from ragen.algo.objective import imitation_loss
from ragen.rollout import Group
from ragen.settings.schema import Config
from ragen.trainer.demonstrations import open_demonstrations
from ragen.trainer.metrics import Metrics
from ragen.trainer.session import Session
from ragen.trainer.updates import Advantages, by_episode, update


class Imitation:
    is_exhausted = False

    def __init__(self, config: Config, session: Session) -> None:
        self._config = config
        self._workers = session.workers
        self._demonstrations = open_demonstrations(config, session.proxy)

    def collect(self, step: int) -> list[Group]:
        """As many demonstrations as a batch of rollouts has episodes, each a group of its own."""
        train = self._config.es_manager.train
        size = train.env_groups * train.group_size
        episodes = self._demonstrations(range((step - 1) * size, step * size))
        return [Group(episode.group, episode.tag, episode.seed, [episode]) for episode in episodes]

    def learn(self, groups: Sequence[Group], step: int, metrics: Metrics) -> Advantages:
        batch = Batch([group for group in groups if group.played_episodes])
        metrics["train/batch_size"] = len(batch.episodes)
        if len(batch) == 0:
            return {}
        credit, loss = (
            Credit(torch.ones(len(batch)), torch.ones(len(batch))),
            functools.partial(imitation_loss, self._config),
        )
        update(self._workers, self._config, batch, credit, step, metrics, "actor", loss)
        self._workers.publish_weights()
        metrics.describe("response_length", batch.lengths())
        return by_episode(batch, credit)

    def state(self) -> dict[str, Any]:
        return {}

    def restore(self, state: Mapping[str, Any]) -> None:
        """The step alone says which demonstrations come next."""
