"""Pays a training batch its rewards from a model, and mixes them with the environment's."""

import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean

import torch
from torch import Tensor

from ragen.algo.batch import Batch
from ragen.algo.lessons import Lesson, Lessons
from ragen.algo.rewards import mix_rewards
from ragen.llm_agent.ctx_manager import ContextManager
from ragen.rollout import Episode, Group, Turn
from ragen.settings.schema import Config
from ragen.settings.schema.rewards import MODEL_PARTS
from ragen.trainer.model_rewards.latro import Latro
from ragen.trainer.model_rewards.likelihoods import Sample, Verdict
from ragen.trainer.model_rewards.self_likelihood import self_likelihood
from ragen.trainer.model_rewards.vr_cli import VrCli
from ragen.trainer.reward_mix import record_parts
from ragen.workers.group import WorkerGroup

log = logging.getLogger(__name__)

Judge = Callable[[Sequence[Sample]], list[Verdict | None]]
"""A verdict for each sample, or None where there is nothing to judge it by."""
Verdicts = dict[int, Verdict]
"""By the `id` of the turn."""


class ModelRewards:
    def __init__(self, contexts: ContextManager, workers: WorkerGroup) -> None:
        self._config = contexts.config
        self._latro = Latro(contexts, workers)
        self._judges: dict[str, Judge] = {
            "vr_cli": VrCli(contexts, workers),
            "latro": self._latro,
            "self_likelihood": functools.partial(self_likelihood, workers),
        }
        self._warned: set[tuple[str, str]] = set()

    def pay(self, groups: Sequence[Group]) -> Lessons:
        """Set each turn's parts and reward. Returns what is to be taught along with the replies."""
        config = self._config
        lessons: dict[int, Lesson] = {}
        for part, judge in self._judges.items():
            paid = [group for group in groups if part in config.reward_weights_of(group.tag)]
            samples = [sample for group in paid for sample in _samples(group)]
            verdicts = {id(s.turn): verdict for s, verdict in zip(samples, judge(samples), strict=True) if verdict}
            self._warn_if_idle(part, samples, verdicts)
            for group in paid:
                _pay_group(group, part, verdicts)
                lessons |= self._lessons(group, part, verdicts)
        for group in groups:
            if self._judges.keys() & (weights := config.reward_weights_of(group.tag)):
                mix_rewards(group.played_episodes, weights)
                for episode in group.played_episodes:
                    record_parts(episode)
        return lessons

    def answerable(self, batch: Batch) -> Tensor:
        """[token], false where a token has no bearing on the reward: under LaTRO alone, after the rationale."""
        flags: list[bool] = []
        for episode in batch.episodes:
            alone = self._config.reward_weights_of(episode.tag).keys() == {"latro"}
            for turn in episode.turns:
                count = (self._latro.rationale(turn) if alone else turn).num_sampled
                flags += [True] * count + [False] * (turn.num_sampled - count)
        return torch.tensor(flags)

    def _lessons(self, group: Group, part: str, verdicts: Verdicts) -> dict[int, Lesson]:
        """A lesson weighs what its answer's log-prob does in the reward, so both follow the same objective."""
        strength = self._config.rewards.latro.answer_loss_coef * self._config.reward_weights_of(group.tag)[part]
        lessons = {}
        for episode in group.played_episodes if strength else ():
            judged = len(_played_verdicts(episode, verdicts))
            for turn in (one for played in episode.turns for one in _contenders(played)):
                if (verdict := verdicts.get(id(turn))) and verdict.lesson:
                    lessons[id(turn)] = Lesson(verdict.lesson, strength / judged)
        return lessons

    def _warn_if_idle(self, part: str, samples: Sequence[Sample], verdicts: Verdicts) -> None:
        judged = {sample.tag for sample in samples if id(sample.turn) in verdicts}
        for tag in dict.fromkeys(sample.tag for sample in samples):
            if tag not in judged and (tag, part) not in self._warned:
                self._warned.add((tag, part))
                cause = "solve() gave no plan" if part == "latro" else "no text followed any reply"
                log.warning("%s scored no turn of %s in this step, because %s.", part, tag, cause)


def model_rewards_of(config: Config, workers: WorkerGroup) -> ModelRewards | None:
    """None where no training tag has a reward from a model."""
    if not config.tags_rewarded_by(*MODEL_PARTS):
        return None
    from ragen.model.tokenizer import load_tokenizer  # slow to import

    model = config.actor_rollout_ref.model
    return ModelRewards(ContextManager(config, load_tokenizer(model, model.custom_chat_template)), workers)


def _contenders(played: Turn) -> list[Turn]:
    """The turns that training sees in a played turn's place. The first holds the reply that was played."""
    return [candidate.turn for candidate in played.candidates] or [played]


def _samples(group: Group) -> Iterator[Sample]:
    """A reply competes with the other candidates of its decision, or else with its group's turns of that number."""
    for episode in group.played_episodes:
        for number, played in enumerate(episode.turns):
            peers = group.id, number, episode.id if played.candidates else None
            yield from (Sample(group.tag, turn, played, peers) for turn in _contenders(played))


def _played_verdicts(episode: Episode, verdicts: Verdicts) -> list[Verdict]:
    return [verdict for played in episode.turns if (verdict := verdicts.get(id(_contenders(played)[0])))]


def _pay_group(group: Group, part: str, verdicts: Verdicts) -> None:
    """An episode earns the mean over its judged turns, so that its length neither pays nor costs."""
    judged = [_played_verdicts(episode, verdicts) for episode in group.played_episodes]
    worst = min([0.0, *(fmean(verdict.reward for verdict in own) for own in judged if own)])
    for episode, own in zip(group.played_episodes, judged, strict=True):
        if not own:  # 0 would be the best of all log-probs
            episode.turns[-1].reward_parts[part] = worst
            continue
        episode.metrics |= {
            f"{part}/{name}": fmean(verdict.details[name] for verdict in own) for name in own[0].details
        }
        for played in episode.turns:
            turns = [turn for turn in _contenders(played) if id(turn) in verdicts]
            for turn in turns:
                turn.reward_parts[part] = verdicts[id(turn)].reward / len(own)
            if turns:
                played.reward_parts[part] = turns[0].reward_parts[part]
