"""Seeds derived from other values, the same in every process and on every platform."""

import hashlib


def derive_seed(*parts: int | str) -> int:
    """A 63-bit hash of `parts`. Unlike `hash`, it does not depend on PYTHONHASHSEED."""
    digest = hashlib.blake2b("\x1f".join(map(str, parts)).encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest) >> 1
