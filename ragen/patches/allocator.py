"""Has glibc keep the memory of freed tensors for the next ones.

By default it hands each large block back to the kernel, and the next pass faults every page in again. On a CPU that
costs up to a quarter of a training step. Only processes that RAGEN itself starts are changed.
"""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from malloc.h


def keep_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
        libc.mallopt(_M_MMAP_MAX, 0)
