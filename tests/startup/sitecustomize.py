"""Every Python process that a test starts runs this first, because `tests/shortcuts.py` puts it on their path.

PyTorch and Transformers make millions of objects as they load. Collecting among them, then and at exit, is a sixth of
a short run.
"""

import atexit
import gc

gc.set_threshold(50_000, 20, 20)
atexit.register(gc.freeze)
