"""The optimiser steps on one batch: its epochs and mini-batches."""

import functools
import logging
import math
import random
from collections.abc import Iterator, Sequence
from statistics import fmean

import torch
from torch import Tensor

from ragen.algo.batch import Batch
from ragen.algo.credit import Credit
from ragen.algo.lessons import Lessons, append_taught, separate_means, with_lessons
from ragen.algo.losses import Loss, Targets
from ragen.algo.objective import token_weights
from ragen.rollout import Turn
from ragen.seeds import derive_seed
from ragen.settings.schema import Config
from ragen.settings.schema.models import LearnerConfig
from ragen.trainer.metrics import Metrics
from ragen.workers.group import WorkerGroup
from ragen.workers.messages import Role

log = logging.getLogger(__name__)

Advantages = dict[int, list[float]]
"""By id, for each episode that was trained on, the advantage of each of its sampled tokens."""


def update(
    workers: WorkerGroup,
    config: Config,
    batch: Batch,
    credit: Credit,
    step: int,
    metrics: Metrics,
    role: Role,
    loss: Loss,
    lessons: Lessons | None = None,
) -> Tensor:
    """All of a role's optimiser steps. Returns each token's output from the last pass over it."""
    learner = config.critic if role == "critic" else config.actor_rollout_ref.actor
    aggregation = learner.loss_agg_mode, config.actor_rollout_ref.rollout.response_length
    targets, outputs, reports = _targets(batch, credit), torch.zeros(len(batch)), []
    with metrics.timed(f"update_{role}"):
        for episodes in mini_batches(len(batch.episodes), learner, derive_seed(config.trainer.seed, role, step)):
            tokens = torch.isin(batch.episode, torch.tensor(episodes))
            if tokens.any():
                targets.weights[tokens] = token_weights(batch.episode[tokens], batch.group[tokens], *aggregation)
                turns = [turn for index in episodes for turn in batch.episodes[index].turns]
                report, outputs[tokens] = _step(workers, role, loss, turns, targets.select(tokens), lessons or {})
                reports.append(report)
    names = dict.fromkeys(name for report in reports for name in report)
    metrics.add(role, {name: fmean(report[name] for report in reports if name in report) for name in names})
    metrics[f"{role}/skipped_updates"] = skipped = sum(not math.isfinite(report["grad_norm"]) for report in reports)
    metrics["train/num_mini_batches"] = math.ceil(len(batch.episodes) / learner.ppo_mini_batch_size)
    if skipped:
        log.warning("Step %d: the %s's gradient was not finite, so %d update(s) were skipped.", step, role, skipped)
    return outputs


def mini_batches(episodes: int, learner: LearnerConfig, seed: int) -> Iterator[list[int]]:
    """The episodes of each optimiser step. An epoch holds every episode once, so its last step may be smaller."""
    order, rng = list(range(episodes)), random.Random(seed)
    for _ in range(learner.ppo_epochs):
        if learner.shuffle:
            rng.shuffle(order)
        for start in range(0, episodes, learner.ppo_mini_batch_size):
            yield sorted(order[start : start + learner.ppo_mini_batch_size])


def by_episode(batch: Batch, credit: Credit) -> Advantages:
    parts = credit.advantages.split(batch.lengths().tolist())
    return {episode.id: values.tolist() for episode, values in zip(batch.episodes, parts, strict=True)}


def _step(
    workers: WorkerGroup, role: Role, loss: Loss, turns: Sequence[Turn], targets: Targets, lessons: Lessons
) -> tuple[dict[str, float], Tensor]:
    """One optimiser step on `turns` and their lessons. A taught token's weight follows that of its turn's own."""
    by_turn = targets.weights.split([turn.num_sampled for turn in turns]) if lessons else ()
    due = [
        (lessons[id(turn)], own[0])
        for turn, own in zip(turns, by_turn, strict=False)
        if id(turn) in lessons and len(own)
    ]
    if not due:
        return workers.update(role, loss, turns, targets)
    weights = torch.cat([(weight * lesson.strength).expand(lesson.turn.num_sampled) for lesson, weight in due])
    turns, targets = [*turns, *(lesson.turn for lesson, _ in due)], append_taught(targets, weights)
    report, outputs = workers.update(role, functools.partial(with_lessons, loss), turns, targets)
    return separate_means(report, targets) | {"grad_norm": report["grad_norm"]}, outputs[~targets.taught]


def _targets(batch: Batch, credit: Credit) -> Targets:
    scored = {"old_logprobs": batch.old_logprobs, "ref_logprobs": batch.ref_logprobs, "old_values": batch.values}
    known = {name: values for name, values in scored.items() if values is not None}
    return Targets(torch.zeros(len(batch)), *credit, batch.turn, batch.sampler_logprobs, **known)
