"""RAGEN-2's measure of template collapse: how much a reply says about which prompt it answers."""

import math

from torch import Tensor


def mutual_information(scores: Tensor, own: Tensor) -> float:
    """In nats, from `scores` [reply, prompt], each a log-likelihood, and each reply's `own` prompt.

    It is 0 when replies are as likely under any prompt, and at most the log of the number of prompts.
    """
    return float(scores.log_softmax(-1).gather(1, own[:, None]).mean()) + math.log(scores.shape[1])


def retrieval_accuracy(scores: Tensor, own: Tensor) -> float:
    """The share of replies that are likeliest under their own prompt. A tie counts as a fair guess."""
    best = scores == scores.amax(-1, keepdim=True)
    return float((best.gather(1, own[:, None])[:, 0] / best.sum(-1)).mean())
