"""Seeds derived from other values, the same in every process and on every platform."""

import contextlib
import hashlib
import random
import secrets
from collections.abc import Iterator

import numpy as np


def derive_seed(*parts: int | str) -> int:
    """A 63-bit hash of `parts`. Unlike `hash`, it does not depend on PYTHONHASHSEED."""
    digest = hashlib.blake2b("\x1f".join(map(str, parts)).encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def given_or_random(seed: int | None) -> int:
    """The seed of a `reset`, as a plain int. Drawing one touches no generator that a user may have seeded."""
    return secrets.randbits(32) if seed is None else int(seed)


@contextlib.contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed Python's and NumPy's shared generators for a while. RAGEN uses neither, but a user's code may."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed % 2**32)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
