"""Reinforcement learning on one batch of groups: model rewards, filter, score, credit, update."""

import functools
import logging
from collections.abc import Callable, Sequence

import torch

from ragen.algo.batch import Batch, sampler_logprobs, sum_by
from ragen.algo.credit import Credit
from ragen.algo.decisions import Decisions
from ragen.algo.kl import KlController, estimate_kl
from ragen.algo.lessons import Lessons
from ragen.algo.objective import actor_loss, assign_credit, critic_loss
from ragen.algo.rewards import credit_rewards
from ragen.llm_agent.scores import rollout_metrics
from ragen.rollout import Group, Turn
from ragen.settings.schema import Config
from ragen.trainer.metrics import Metrics
from ragen.trainer.model_rewards.paying import model_rewards_of
from ragen.trainer.rollout_filter import PerEpisode, advantage_scales, filter_groups
from ragen.trainer.updates import Advantages, by_episode, update
from ragen.workers.group import WorkerGroup

log = logging.getLogger(__name__)


class Learning:
    def __init__(self, config: Config, workers: WorkerGroup, probe: Callable[[], list[Turn]] = list) -> None:
        """`probe` gives a few turns that the present weights wrote."""
        self._probe = probe
        self.config = config
        self.workers = workers
        self.kl = KlController(config.algorithm.kl_ctrl)
        self._rewards = model_rewards_of(config, workers)

    def learn(self, groups: Sequence[Group], step: int, metrics: Metrics) -> Advantages:
        lessons: Lessons = {}
        if self._rewards is not None:
            with metrics.timed("model_rewards"):
                lessons = self._rewards.pay(groups)
        metrics.add("train", rollout_metrics(groups))
        if (best_of_n := self.config.agent_proxy.best_of_n).n == 1:
            return self._learn(groups, lessons, step, metrics)
        decisions = Decisions(groups, best_of_n)
        return decisions.by_played_episode(self._learn(decisions.groups, lessons, step, metrics))

    def _learn(self, groups: Sequence[Group], lessons: Lessons, step: int, metrics: Metrics) -> Advantages:
        config = self.config
        credit_rewards(groups, config.agent_proxy.reward_normalization, config.pays_each_turn)
        kept, statistics = filter_groups(groups, config, self._entropies)
        metrics.update(statistics)
        batch = Batch(kept)
        if len(batch) == 0:
            cause = "constraints forced every token" if kept else "the filter kept no group"
            log.warning("Step %d has nothing to train on: %s.", step, cause)
            return {}
        updates_actor = step >= config.trainer.critic_warmup
        fresh = self._check_lag(batch, metrics)
        if updates_actor and not fresh.any():
            self._probe_gap(metrics)
        self._score(batch, updates_actor, metrics)
        with metrics.timed("adv"):
            advantages, returns = assign_credit(batch, config)
            scales = torch.tensor(advantage_scales(kept, len(groups), config))[batch.group]
            if self._rewards is not None:
                scales = scales * self._rewards.answerable(batch)
            credit = Credit(advantages * scales, returns)
        train = functools.partial(update, self.workers, config, batch, credit, step, metrics)
        if config.uses_critic:
            train("critic", functools.partial(critic_loss, config))
        if updates_actor:
            logprobs = train("actor", functools.partial(actor_loss, config), lessons)
            if fresh.any():
                before = logprobs if batch.old_logprobs is None else batch.old_logprobs
                metrics.describe_gap(before[fresh], batch.sampler_logprobs[fresh])
            with metrics.timed("publish"):
                self.workers.publish_weights()
        metrics.describe_batch(batch, credit)
        return by_episode(batch, credit)

    def _check_lag(self, batch: Batch, metrics: Metrics) -> torch.Tensor:
        """[token], true where the present weights sampled it."""
        lags, most = batch.lags(self.workers.policy_version), self.config.trainer.max_lag
        assert 0 <= lags.min() <= lags.max() <= most, f"turns lag by {lags.unique().tolist()}, and max_lag is {most}"
        if most:
            metrics.add("rollout", {"lag_mean": float(lags.float().mean()), "lag_max": float(lags.max())})
        return lags[batch.turn] == 0

    def _probe_gap(self, metrics: Metrics) -> None:
        """On older turns, the gap would measure the updates since, and hide an engine that has gone wrong."""
        with metrics.timed("probe"):
            if turns := self._probe():
                metrics.describe_gap(self.workers.score("actor", turns)[0], sampler_logprobs(turns))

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

    def _entropies(self, groups: Sequence[Group]) -> PerEpisode:
        batch = Batch(groups)
        entropy = self.workers.score("actor", batch.turns)[1] if len(batch) else torch.zeros(0)
        means = sum_by(entropy, batch.episode, len(batch.episodes)) / batch.lengths().clamp(min=1)
        return [part.tolist() for part in means.split([len(group.played_episodes) for group in groups])]
