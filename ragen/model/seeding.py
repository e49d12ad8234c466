"""Transformers and PEFT draw new weights from PyTorch's global generator."""

import contextlib
import threading
from collections.abc import Iterator

import torch

_BUILDING = threading.RLock()


@contextlib.contextmanager
def seeded_torch(seed: int) -> Iterator[None]:
    """Seed it for a while, in one thread at a time: with lag, a player may load while a checkpoint is written."""
    with _BUILDING, torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield
