import platform

import pytest

from tests.support import run_python

SECOND_ALLOCATION = """
import resource, sys
from ragen.patches.allocator import keep_freed_memory
if sys.argv[1] == "patched":
    keep_freed_memory()
b"x" * 2**26
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
b"y" * 2**26
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the patch is for glibc")
def test_a_freed_block_is_reused_without_page_faults():
    plain, patched = (int(run_python("-c", SECOND_ALLOCATION, mode).stdout) for mode in ("plain", "patched"))
    assert patched < plain / 4
