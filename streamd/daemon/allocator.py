"""How much freed memory glibc's allocator holds on to. With any other C library, these calls do nothing."""

import ctypes
import platform
import time

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_RELEASE_EVERY = 1.0
"""Seconds. It walks the whole heap, and each of hundreds of tasks may ask."""
_release_after = 0.0


def keep_freed_buffers() -> None:
    """By default, each batch's buffers go back to the kernel, and the next batch faults them in again."""
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 4 << 20)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 16 << 20)


def release_freed_memory() -> None:
    """Give back what compiling, restoring or a backlog left behind."""
    global _release_after
    if _GLIBC and time.monotonic() > _release_after:
        _release_after = time.monotonic() + _RELEASE_EVERY
        _GLIBC.malloc_trim(0)
