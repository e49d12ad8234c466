import gc
import weakref

from ragen.patches.collector import gc_frozen


class Cycle:
    def __init__(self):
        self.itself = self


def test_new_garbage_is_collected_at_once_and_old_garbage_afterwards():
    old = Cycle()
    with gc_frozen():
        old, new = weakref.ref(old), weakref.ref(Cycle())
        gc.collect()
        assert old() is not None and new() is None
    gc.collect()
    assert old() is None


def test_what_the_caller_froze_stays_frozen():
    with gc_frozen():
        with gc_frozen():
            pass
        assert gc.get_freeze_count() > 0
