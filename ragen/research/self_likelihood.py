"""Self-likelihood: a reply earns by being likelier than its peers. With no target, that favours the short and usual."""

from collections.abc import Hashable, Sequence

from ragen.algo.rewards import EPSILON
from ragen.research.likelihoods import summed_logprobs, unrestricted
from ragen.rewards.model_rewards import ReplyScore, RewardModel, Sample


def min_max_scale(values: Sequence[float]) -> list[float]:
    """From 0 for the least to 1 for the most, or 0.5 for all if they tie. Centring them first would change nothing.

    >>> min_max_scale([-6, -2, -3]), min_max_scale([-4, -4])
    ([0.0, 1.0, 0.75], [0.5, 0.5])
    """
    least, spread = min(values), max(values) - min(values)
    return [(value - least) / spread if spread > EPSILON else 0.5 for value in values]


class SelfLikelihood(RewardModel):
    name = "self_likelihood"

    def score(self, samples: Sequence[Sample]) -> list[ReplyScore | None]:
        logprobs = summed_logprobs(self.workers, "actor", [unrestricted(sample.turn) for sample in samples])
        by_peers: dict[Hashable, list[float]] = {}
        for sample, logprob in zip(samples, logprobs, strict=True):
            by_peers.setdefault(sample.peers, []).append(logprob)
        scaled = {peers: iter(min_max_scale(values)) for peers, values in by_peers.items()}
        return [
            ReplyScore(next(scaled[sample.peers]), {"logprob": logprob})
            for sample, logprob in zip(samples, logprobs, strict=True)
        ]


EXTENSION = SelfLikelihood
