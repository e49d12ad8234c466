"""Self-likelihood: a reply earns by being likelier than its peers. With no target, that favours the short and usual."""

from collections.abc import Hashable, Sequence

from ragen.algo.likelihood_rewards import min_max_scale
from ragen.trainer.model_rewards.likelihoods import Sample, Verdict, summed_logprobs, unrestricted
from ragen.workers.group import WorkerGroup


def self_likelihood(workers: WorkerGroup, samples: Sequence[Sample]) -> list[Verdict | None]:
    logprobs = summed_logprobs(workers, "actor", [unrestricted(sample.turn) for sample in samples])
    by_peers: dict[Hashable, list[float]] = {}
    for sample, logprob in zip(samples, logprobs, strict=True):
        by_peers.setdefault(sample.peers, []).append(logprob)
    scaled = {peers: iter(min_max_scale(values)) for peers, values in by_peers.items()}
    return [
        Verdict(next(scaled[sample.peers]), {"logprob": logprob})
        for sample, logprob in zip(samples, logprobs, strict=True)
    ]
