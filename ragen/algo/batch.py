"""A training batch, as flat tensors over its sampled tokens. Observations and forced tokens have no place in it."""

import copy
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ragen.algo.rewards import ROUNDING
from ragen.rollout import Group, Turn


class Advantages(NamedTuple):
    """What an advantage estimator gives: two numbers for each token of a `Batch`."""

    advantages: Tensor
    returns: Tensor
    """The critic's targets, where there is a critic."""


class Batch:
    """The groups that one step trains on, flattened into tensors for an advantage estimator.

    There is one entry for each token that the model sampled, in order of episode, turn and position, and no padding.
    A tensor's shape is [token], [turn] or [episode]. Index tensors lead from one to another: `batch.episode` is the
    episode of each token, so `batch.scores()[batch.episode]` gives each token its episode's score. `batch.turn` and
    `batch.group` do the same for turns and groups. `batch.episode_of_turn` is [turn], and `batch.group_of_episode` is
    [episode]. The lists `batch.episodes` and `batch.turns` hold the episodes and turns themselves.

    `values` and the old, the reference's and the teacher's log-probs are [token], or None where the step has no use
    for them.
    """

    def __init__(self, groups: Sequence[Group]) -> None:
        self.groups = groups
        members = [group.played_episodes for group in groups]
        self.episodes = [episode for episodes in members for episode in episodes]
        self.turns = [turn for episode in self.episodes for turn in episode.turns]
        self.group_of_episode = _repeat_indices([len(episodes) for episodes in members])
        self.episode_of_turn = _repeat_indices([len(episode.turns) for episode in self.episodes])
        self.turn = _repeat_indices([turn.num_sampled for turn in self.turns])
        self.episode = self.episode_of_turn[self.turn]
        self.group = self.group_of_episode[self.episode]
        self.turn_rewards = torch.tensor([turn.train_reward for turn in self.turns], dtype=torch.double)
        self.sampler_logprobs = sampler_logprobs(self.turns)
        self.token_rewards = torch.zeros(len(self))
        """What single tokens earn besides their turn's reward: the KL penalty."""
        self.values: Tensor | None = None
        self.old_logprobs: Tensor | None = None
        self.ref_logprobs: Tensor | None = None
        self.teacher_logprobs: Tensor | None = None

    def __len__(self) -> int:
        return len(self.turn)

    def rewards(self) -> Tensor:
        """[token]. A turn's reward goes to the last token that the episode sampled before earning it."""
        last = torch.bincount(self.turn, minlength=len(self.turns)).cumsum(0) - 1
        earned = (last >= 0) & (self.episode[last] == self.episode_of_turn)
        return self.token_rewards.index_add(0, last[earned], self.turn_rewards[earned].float())

    def rewards_by_turn(self) -> Tensor:
        """[turn], with the tokens' own rewards included."""
        return self._by_turn().float()

    def scores(self) -> Tensor:
        """[episode], the sum of its rewards."""
        return sum_by(self._by_turn(), self.episode_of_turn, len(self.episodes)).float()

    def rounding(self) -> Tensor:
        """[episode], how far rounding alone may have moved a sum of its turns' rewards."""
        return ROUNDING * sum_by(self.turn_rewards.abs(), self.episode_of_turn, len(self.episodes)).float()

    def split_penalty(self) -> tuple["Batch", "Batch"]:
        """This batch without its KL penalty, and with that penalty as its only reward and values of 0."""
        earned, penalty = copy.copy(self), copy.copy(self)
        earned.token_rewards = torch.zeros_like(self.token_rewards)
        penalty.turn_rewards = torch.zeros_like(self.turn_rewards)
        penalty.values = None if self.values is None else torch.zeros_like(self.values)
        return earned, penalty

    def states(self) -> Tensor:
        """[turn], a number that is the same for the turns of one group that saw the same observation."""
        numbers: dict[tuple[int, str], int] = {}
        seen = zip(self.group_of_episode[self.episode_of_turn].tolist(), self.turns, strict=True)
        return torch.tensor([numbers.setdefault((group, turn.observation), len(numbers)) for group, turn in seen])

    def lags(self, policy_version: int) -> Tensor:
        """[turn], how many updates lie between the weights that wrote it and those of `policy_version`."""
        return torch.tensor([policy_version - turn.reply.policy_version for turn in self.turns])

    def lengths(self) -> Tensor:
        """[episode], the number of its sampled tokens."""
        return torch.bincount(self.episode, minlength=len(self.episodes))

    def _by_turn(self) -> Tensor:
        return self.turn_rewards.index_add(0, self.turn, self.token_rewards.double())


def sampler_logprobs(turns: Sequence[Turn]) -> Tensor:
    """[token], as the engine reported them."""
    return torch.tensor([p for turn in turns for p in itertools.compress(turn.reply.logprobs, turn.reply.sampled)])


def sum_by(values: Tensor, index: Tensor, size: int) -> Tensor:
    """[size], the sum of the `values` that have each index."""
    return values.new_zeros(size).index_add(0, index, values)


def is_last(index: Tensor) -> Tensor:
    """True at the last of each run of equal indices."""
    return index != torch.cat([index[1:], index.new_tensor([-1])])


def _repeat_indices(counts: list[int]) -> Tensor:
    return torch.repeat_interleave(torch.tensor(counts, dtype=torch.long))
