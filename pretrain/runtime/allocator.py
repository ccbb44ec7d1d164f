"""Keeping freed memory in the process, for training on a CPU.

glibc hands each large block back to the system when it is freed, and every step then faults the
same pages in again: about a sixth of a small model's step.
"""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_MAX, 0)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def return_freed_memory() -> None:
    """Hand freed memory back to the system from now on, as glibc does by default."""
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_MAX, 1 << 16)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 1 << 17)
        release_freed_memory()


def release_freed_memory() -> None:
    """Release the kept blocks now. They fragment, and the process would go on growing."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
