"""The sampling distribution. The engine and the trainer both get it from here, so they cannot disagree."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from ragen.model.packing import Pack
from ragen.rollout import Allowed

EXCLUDED = -1e30
"""The logit of a token that is not allowed. It is finite so that probability times log-prob is 0, not NaN."""
LOGITS_PER_CHUNK = {"cpu": 2**25, "cuda": 2**28}


def log_distribution(logits: Tensor, temperatures: Tensor, allowed: Sequence[Allowed | None]) -> Tensor:
    """Log-probs [row, vocab] in fp32, at each row's temperature and over each row's allowed tokens."""
    logits = logits.float()
    if (temperatures != 1).any():
        logits = logits / temperatures[:, None].to(logits.device)
    limited = [(row, limit) for row, limit in enumerate(allowed) if limit is not None]
    if limited:
        rows = np.repeat([row for row, _ in limited], [len(limit.ids) for _, limit in limited])
        listed = torch.zeros_like(logits, dtype=torch.bool)
        listed[torch.as_tensor(rows), torch.as_tensor(np.concatenate([limit.ids for _, limit in limited]))] = True
        lists_exclusions = torch.tensor([limit is None or limit.inverted for limit in allowed], device=logits.device)
        logits = logits.masked_fill(listed == lists_exclusions[:, None], EXCLUDED)
    return logits.log_softmax(-1)


def score_entries(
    head: Callable[[Tensor], Tensor], hidden: Tensor, pack: Pack, vocab_size: int, entropy_grad: bool
) -> tuple[Tensor, Tensor]:
    """The log-prob and the entropy of each entry of `pack`, given the hidden state of each of its rows.

    Logits are the largest tensors in training, so only one chunk of them exists at a time.
    """

    def score(states: Tensor, span: slice, rows: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        logprobs = log_distribution(head(states), torch.as_tensor(pack.temperatures[span]), pack.allowed[span])
        with torch.set_grad_enabled(entropy_grad and torch.is_grad_enabled()):
            entropy = -torch.einsum("rv,rv->r", logprobs.exp(), logprobs)
        return logprobs[rows, targets], entropy[rows]

    rows, targets = (torch.as_tensor(array, device=hidden.device) for array in (pack.rows, pack.targets))
    logprobs, entropy = (torch.zeros(len(rows), device=hidden.device) for _ in range(2))
    size = max(1, LOGITS_PER_CHUNK[hidden.device.type] // vocab_size)
    start = 0
    for end in reversed(range(len(hidden), 0, -size)):
        mine = (start <= rows) & (rows < end)
        arguments = hidden[start:end], slice(start, end), rows[mine] - start, targets[mine]
        # The backward pass starts with the last chunk, so that one alone is kept instead of computed again.
        recompute = torch.is_grad_enabled() and end < len(hidden)
        logprobs[mine], entropy[mine] = (
            checkpoint(score, *arguments, use_reentrant=False) if recompute else score(*arguments)
        )
        start = end
    return logprobs, entropy
