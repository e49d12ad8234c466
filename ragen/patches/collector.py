"""Keeps Python's garbage collector away from what was loaded before training began.

PyTorch and Transformers bring millions of objects, and a batch of rollouts makes enough new ones to have them all
examined about once a step. With a small model that costs a tenth of the step.
"""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def gc_frozen() -> Iterator[None]:
    if gc.get_freeze_count():  # the caller's own, which unfreezing would undo
        yield
        return
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
