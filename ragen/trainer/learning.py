"""Learning from one batch of groups: filter, score, credit, update."""

import functools
import logging
import math
import random
from collections.abc import Iterator, Sequence
from statistics import fmean

import torch
from torch import Tensor

from ragen.algo.batch import Batch, sum_by
from ragen.algo.credit import CREDIT_FUNCTIONS, Credit
from ragen.algo.kl import KlController, estimate_kl
from ragen.algo.losses import Loss, Targets, actor_loss, critic_loss, token_weights
from ragen.rollout import Group
from ragen.seeds import derive_seed
from ragen.settings.schema import Config, LearnerConfig
from ragen.trainer.metrics import Metrics
from ragen.trainer.rollout_filter import PerEpisode, filter_groups
from ragen.workers.group import WorkerGroup
from ragen.workers.messages import Role

log = logging.getLogger(__name__)


class Learning:
    def __init__(self, config: Config, workers: WorkerGroup) -> None:
        self.config = config
        self.workers = workers
        self.kl = KlController(config.algorithm.kl_ctrl)
        self.policy_version = 0

    def learn(self, groups: Sequence[Group], step: int, metrics: Metrics) -> dict[int, list[float]]:
        """Update the models, and return the advantages of the episodes that were trained on, by id."""
        config, actor = self.config, self.config.actor_rollout_ref.actor
        kept, statistics = filter_groups(groups, config, self._entropies)
        metrics.update(statistics)
        batch = Batch(kept)
        if len(batch) == 0:
            log.warning("Step %d has nothing to train on: constraints forced every token.", step)
            return {}
        updates_actor = step >= config.trainer.critic_warmup
        self._score(batch, updates_actor, metrics)
        with metrics.timed("adv"):
            credit = CREDIT_FUNCTIONS[config.algorithm.adv_estimator](batch, config)
        if config.uses_critic:
            self._update(
                "critic", config.critic, functools.partial(critic_loss, config.critic), batch, credit, step, metrics
            )
        if updates_actor:
            logprobs = self._update("actor", actor, functools.partial(actor_loss, actor), batch, credit, step, metrics)
            metrics.describe_gap(batch, logprobs if batch.old_logprobs is None else batch.old_logprobs)
            self.policy_version += 1
            self.workers.publish_weights(self.policy_version)
        metrics.describe_batch(batch, credit)
        advantages = credit.advantages.split(batch.lengths().tolist())
        return {episode.id: values.tolist() for episode, values in zip(batch.episodes, advantages, strict=True)}

    def _score(self, batch: Batch, updates_actor: bool, metrics: Metrics) -> None:
        """Run the passes whose results this step will use, and no others."""
        config, actor = self.config, self.config.actor_rollout_ref.actor
        # With one optimiser step, the update's own pass gives the old log-probs.
        several_steps = actor.ppo_epochs > 1 or len(batch.episodes) > actor.ppo_mini_batch_size
        if config.uses_kl_in_reward or (several_steps and updates_actor):
            with metrics.timed("old_log_prob"):
                batch.old_logprobs = self.workers.score("actor", batch.turns)[0]
        if config.uses_kl_in_reward or (actor.use_kl_loss and updates_actor):
            with metrics.timed("ref"):
                batch.ref_logprobs = self.workers.score("ref", batch.turns)[0]
            metrics["rollout/ref_log_prob"] = float(batch.ref_logprobs.mean())
        if config.uses_critic:
            with metrics.timed("values"):
                batch.values = self.workers.score("critic", batch.turns)[0]
        if config.uses_kl_in_reward:
            assert batch.old_logprobs is not None and batch.ref_logprobs is not None
            kl = estimate_kl(batch.old_logprobs, batch.ref_logprobs, config.algorithm.kl_penalty)
            batch.token_rewards = -self.kl.coefficient * kl
            metrics.add("actor", {"reward_kl_penalty": float(kl.mean()), "kl_coef": self.kl.coefficient})
            self.kl.update(float(kl.mean()), len(batch.episodes))

    def _update(
        self, role: Role, learner: LearnerConfig, loss: Loss, batch: Batch, credit: Credit, step: int, metrics: Metrics
    ) -> Tensor:
        """All of a role's optimiser steps. Returns each token's output from the last pass over it."""
        targets = Targets(torch.zeros(len(batch)), *credit, batch.old_logprobs, batch.ref_logprobs, batch.values)
        outputs = torch.zeros(len(batch))
        reports = []
        with metrics.timed(f"update_{role}"):
            for episodes in mini_batches(
                len(batch.episodes), learner, derive_seed(self.config.trainer.seed, role, step)
            ):
                tokens = torch.isin(batch.episode, torch.tensor(episodes))
                if tokens.any():
                    targets.weights[tokens] = token_weights(batch.episode[tokens], learner.loss_agg_mode)
                    turns = [turn for index in episodes for turn in batch.episodes[index].turns]
                    report, outputs[tokens] = self.workers.update(role, loss, turns, targets.select(tokens))
                    reports.append(report)
        metrics.add(role, {name: fmean(report[name] for report in reports) for name in reports[0]})
        metrics[f"{role}/skipped_updates"] = skipped = sum(not math.isfinite(r["grad_norm"]) for r in reports)
        metrics["train/num_mini_batches"] = math.ceil(len(batch.episodes) / learner.ppo_mini_batch_size)
        if skipped:
            log.warning("Step %d: the %s's gradient was not finite, so %d update(s) were skipped.", step, role, skipped)
        return outputs

    def _entropies(self, groups: Sequence[Group]) -> PerEpisode:
        batch = Batch(groups)
        entropy = self.workers.score("actor", batch.turns)[1] if len(batch) else torch.zeros(0)
        means = sum_by(entropy, batch.episode, len(batch.episodes)) / batch.lengths().clamp(min=1)
        return [part.tolist() for part in means.split([len(group.played_episodes) for group in groups])]


def mini_batches(episodes: int, learner: LearnerConfig, seed: int) -> Iterator[list[int]]:
    """The episodes of each optimiser step. An epoch holds every episode once, so its last step may be smaller."""
    order, rng = list(range(episodes)), random.Random(seed)
    for _ in range(learner.ppo_epochs):
        if learner.shuffle:
            rng.shuffle(order)
        for start in range(0, episodes, learner.ppo_mini_batch_size):
            yield sorted(order[start : start + learner.ppo_mini_batch_size])
