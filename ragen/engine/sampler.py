"""Draws the next token of many sequences at once, each from its own random stream."""

import torch
from torch import Tensor

from ragen.engine.interface import Sampling
from ragen.engine.sequence import Sequence
from ragen.errors import RagenError
from ragen.model.logprobs import log_distribution
from ragen.rollout import Allowed, as_ids

_FIRST_GUESS = 256
"""Top-p looks at this many tokens first, because sorting a whole vocabulary is slow."""


def sample_next(sequences: list[Sequence], logits: Tensor) -> None:
    """Append a token to each sequence, with its log-prob and the set that it was drawn from."""
    temperatures = torch.tensor([sequence.reply.temperature for sequence in sequences])
    allowed = [sequence.allowed() for sequence in sequences]
    logprobs = log_distribution(logits, temperatures, allowed)
    truncated: dict[Sampling, list[int]] = {}
    for row, sequence in enumerate(sequences):
        sampling = sequence.request.sampling
        if sampling.temperature == 0 or sampling.top_k > 0 or sampling.top_p < 1:
            truncated.setdefault(sampling, []).append(row)
    if truncated:
        for sampling, rows in truncated.items():
            for row, kept in zip(rows, _likeliest(logprobs[rows], sampling), strict=True):
                allowed[row] = kept
        logprobs = log_distribution(logits, temperatures, allowed)

    tokens = _draw(logprobs, [sequence.random.random() for sequence in sequences])
    chosen = zip(sequences, tokens[:, 0].tolist(), logprobs.gather(1, tokens)[:, 0].tolist(), allowed, strict=True)
    for sequence, token, logprob, among in chosen:
        sequence.append(token, logprob, among)


def _draw(logprobs: Tensor, uniforms: list[float]) -> Tensor:
    """[row, 1], the token at which each row's cumulative probability passes its number in [0, 1)."""
    # A GPU's parallel sum can wobble upwards at a token of probability 0; in fp64 no draw lands there.
    cumulative = logprobs.to(torch.float64 if logprobs.is_cuda else torch.float32).exp().cumsum_(-1)
    total = cumulative[:, -1:]
    if not total.isfinite().all():
        raise RagenError("The model's logits are not finite, so its weights have diverged. Lower the learning rate.")
    marks = torch.minimum(total.new_tensor(uniforms)[:, None] * total, total.nextafter(torch.zeros_like(total)))
    return torch.searchsorted(cumulative, marks, right=True)


def _likeliest(logprobs: Tensor, sampling: Sampling) -> list[Allowed]:
    """Each row's top-k tokens, cut to the fewest that hold top-p of their probability."""
    vocab = logprobs.shape[1]
    top_k = 1 if sampling.temperature == 0 else sampling.top_k
    top, ids = logprobs.topk(min(top_k if top_k > 0 else _FIRST_GUESS, vocab))
    probs = top.softmax(-1) if top_k > 0 else top.exp()
    if top_k <= 0 and (probs.sum(-1) < sampling.top_p).any():
        top, ids = logprobs.sort(descending=True)
        probs = top.exp()
    kept = probs > 0
    if sampling.top_p < 1:
        kept &= probs.cumsum(-1) - probs < sampling.top_p
    counts = kept.sum(-1).tolist()
    return [Allowed(as_ids(row[:count]).copy()) for row, count in zip(ids.cpu().numpy(), counts, strict=True)]
