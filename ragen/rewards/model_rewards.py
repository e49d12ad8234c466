"""Rewards that a model computes for each reply of a training batch, and their mix with the environment's."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from ragen.algo.auxiliary_sft import SftExample, SftExamples
from ragen.algo.batch import Batch
from ragen.algo.rewards import mix_rewards
from ragen.extensions import Extension
from ragen.llm_agent.ctx_manager import ContextManager
from ragen.rewards.mix import record_parts
from ragen.rollout import Episode, Group, Turn
from ragen.settings.schema import Config
from ragen.workers.group import WorkerGroup

log = logging.getLogger(__name__)


class Sample(NamedTuple):
    """A reply to score."""

    tag: str
    turn: Turn
    played: Turn
    """The turn that the environment got. It is `turn` itself, unless that is one of several candidates."""
    peers: Hashable
    """The same for the replies that compete with one another."""


@dataclass(frozen=True)
class ReplyScore:
    reward: float
    details: dict[str, float] = field(default_factory=dict)
    """Figures to log."""
    sft_turn: Turn | None = None
    """Tokens for the auxiliary SFT loss, to be trained on along with the reply."""


class RewardModel(Extension, ABC):
    """Computes the part of the reward that `rewards.weights` knows by this extension's `name`."""

    nothing_to_score = ""
    """Why `score` might give no turn a score, for the warning about that."""
    sft_coef = 0.0
    """The weight of a score's `sft_turn`."""

    def start(self, contexts: ContextManager, workers: WorkerGroup) -> None:
        self.contexts, self.workers = contexts, workers

    @abstractmethod
    def score(self, samples: Sequence[Sample]) -> list[ReplyScore | None]:
        """A score for each sample, or None where there is nothing to score it by."""

    def rewarded_tokens(self, turn: Turn) -> int:
        """How many of the turn's first sampled tokens have any bearing on this reward."""
        return turn.num_sampled


_Scores = dict[int, ReplyScore]
"""By the `id` of the turn."""


class ModelRewards:
    """A run's reward models together. Most runs have none, and then this does nothing."""

    def __init__(self, config: Config, extensions: Sequence[Extension], workers: WorkerGroup) -> None:
        self._config = config
        self.models = {model.name: model for model in extensions if isinstance(model, RewardModel)}
        self._warned: set[tuple[str, str]] = set()
        if self.models:
            from ragen.model.tokenizer import load_tokenizer  # slow to import

            source = config.actor_rollout_ref.model
            contexts = ContextManager(config, load_tokenizer(source, source.custom_chat_template))
            for model in self.models.values():
                model.start(contexts, workers)

    def assign(self, groups: Sequence[Group]) -> SftExamples:
        """Set each turn's reward parts and its mixed reward. Returns the examples for the auxiliary SFT loss."""
        config = self._config
        examples: dict[int, SftExample] = {}
        for part, model in self.models.items():
            rewarded = [group for group in groups if part in config.reward_weights_of(group.tag)]
            samples = [sample for group in rewarded for sample in _samples(group)]
            scores = {id(s.turn): score for s, score in zip(samples, model.score(samples), strict=True) if score}
            self._warn_if_idle(model, samples, scores)
            for group in rewarded:
                _record_part(group, part, scores)
                # Weighted as the part is in the reward, so that the two gradients follow the same objective.
                examples |= _sft_examples(group, model.sft_coef * config.reward_weights_of(group.tag)[part], scores)
        for group in groups:
            if self.models.keys() & (weights := config.reward_weights_of(group.tag)):
                mix_rewards(group.played_episodes, weights)
                for episode in group.played_episodes:
                    record_parts(episode)
        return examples

    def rewarded_tokens(self, batch: Batch) -> Tensor:
        """[token], false where a token has no bearing on the reward, because the tag's only part does not read it."""
        flags: list[bool] = []
        for episode in batch.episodes:
            part, *others = self._config.reward_weights_of(episode.tag)
            model = None if others else self.models.get(part)
            for turn in episode.turns:
                count = model.rewarded_tokens(turn) if model else turn.num_sampled
                flags += [True] * count + [False] * (turn.num_sampled - count)
        return torch.tensor(flags)

    def _warn_if_idle(self, model: RewardModel, samples: Sequence[Sample], scores: _Scores) -> None:
        scored = {sample.tag for sample in samples if id(sample.turn) in scores}
        for tag in dict.fromkeys(sample.tag for sample in samples):
            if tag not in scored and (tag, model.name) not in self._warned:
                self._warned.add((tag, model.name))
                log.warning(
                    "%s scored no turn of %s in this step, because %s.", model.name, tag, model.nothing_to_score
                )


def _contenders(played: Turn) -> list[Turn]:
    """The turns that training sees in a played turn's place. The first holds the reply that was played."""
    return [candidate.turn for candidate in played.candidates] or [played]


def _samples(group: Group) -> Iterator[Sample]:
    """A reply competes with the other candidates of its decision, or else with its group's turns of that number."""
    for episode in group.played_episodes:
        for number, played in enumerate(episode.turns):
            peers = group.id, number, episode.id if played.candidates else None
            yield from (Sample(group.tag, turn, played, peers) for turn in _contenders(played))


def _played_scores(episode: Episode, scores: _Scores) -> list[ReplyScore]:
    return [score for played in episode.turns if (score := scores.get(id(_contenders(played)[0])))]


def _record_part(group: Group, part: str, scores: _Scores) -> None:
    """An episode earns the mean over its scored turns, so that its length neither pays nor costs."""
    by_episode = [_played_scores(episode, scores) for episode in group.played_episodes]
    worst = min([0.0, *(fmean(score.reward for score in own) for own in by_episode if own)])
    for episode, own in zip(group.played_episodes, by_episode, strict=True):
        if not own:  # it gets the group's worst, since 0 would be the best of all log-probs
            episode.turns[-1].reward_parts[part] = worst
            continue
        episode.metrics |= {f"{part}/{name}": fmean(score.details[name] for score in own) for name in own[0].details}
        for played in episode.turns:
            turns = [turn for turn in _contenders(played) if id(turn) in scores]
            for turn in turns:
                turn.reward_parts[part] = scores[id(turn)].reward / len(own)
            if turns:
                played.reward_parts[part] = turns[0].reward_parts[part]


def _sft_examples(group: Group, weight: float, scores: _Scores) -> dict[int, SftExample]:
    examples = {}
    for episode in group.played_episodes if weight else ():
        scored_turns = len(_played_scores(episode, scores))
        for turn in (one for played in episode.turns for one in _contenders(played)):
            if (score := scores.get(id(turn))) and score.sft_turn:
                examples[id(turn)] = SftExample(score.sft_turn, weight / scored_turns)
    return examples
