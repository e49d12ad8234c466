"""A step's metrics: where its time went, and what its batch looked like."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from ragen.algo.batch import Batch, sum_by
from ragen.algo.credit import Credit
from ragen.rollout import Group, Turn


class Metrics(dict[str, float]):
    def __init__(self, on_phase: Callable[[str], None], run_started: float) -> None:
        self._on_phase = on_phase
        self._run_started = run_started

    def elapsed(self) -> float:
        """Seconds that the run has trained for, over all its starts."""
        return time.perf_counter() - self._run_started

    @contextlib.contextmanager
    def timed(self, phase: str) -> Iterator[None]:
        self._on_phase(phase)
        started = time.perf_counter()
        yield
        self[f"timing_s/{phase}"] = time.perf_counter() - started

    def add(self, prefix: str, values: dict[str, float]) -> None:
        self.update({f"{prefix}/{name}": value for name, value in values.items()})

    def describe(self, prefix: str, values: Tensor) -> None:
        self.add(prefix, {"mean": float(values.float().mean()), "max": float(values.max()), "min": float(values.min())})

    def describe_batch(self, batch: Batch, credit: Credit) -> None:
        self["train/batch_size"] = len(batch.episodes)
        self.describe("critic/score", sum_by(batch.turn_rewards, batch.episode_of_turn, len(batch.episodes)))
        self.describe("critic/rewards", batch.scores())
        self.describe("critic/advantages", credit.advantages)
        self.describe("critic/returns", credit.returns)
        self.describe("response_length", batch.lengths())
        self.describe("prompt_length", torch.tensor([len(turn.context) for turn in batch.turns]))
        if batch.values is not None:
            self.describe("critic/values", batch.values)
            missed = (credit.returns - batch.values).var(correction=0) / (credit.returns.var(correction=0) + 1e-5)
            self["critic/vf_explained_var"] = 1 - float(missed)

    def describe_gap(self, trainer_logprobs: Tensor, sampler_logprobs: Tensor) -> None:
        """How far the two are apart. Both must come from the same weights."""
        gap = (trainer_logprobs - sampler_logprobs).abs()
        self.add("rollout", {"logprob_gap_max": float(gap.max()), "logprob_gap_mean": float(gap.mean())})

    def describe_speed(self, groups: Sequence[Group], tree_tokens: int) -> None:
        tokens = sum(flat_tokens(episode.turns) for group in groups for episode in group.episodes)
        seconds = self["timing_s/step"]
        self.add("perf", {"total_num_tokens": tokens, "time_per_step": seconds, "throughput": tokens / seconds})
        self["perf/tree_tokens"] = tree_tokens


def flat_tokens(turns: Sequence[Turn]) -> int:
    """What a flat trainer computes for an episode: one row for each run of turns whose contexts extend one another."""
    row_ends = [turn for turn, later in itertools.pairwise(turns) if later.context.shared < len(turn.context)]
    return sum(len(turn.context) + len(turn.reply.tokens) for turn in (*row_ends, *turns[-1:]))
