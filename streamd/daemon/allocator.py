"""How much freed memory glibc's allocator holds on to. With any other C library, these calls do nothing."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_buffers() -> None:
    """By default, each batch's buffers go back to the kernel, and the next batch faults them in again."""
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 4 << 20)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 16 << 20)


def release_freed_memory() -> None:
    """Give back what compiling, restoring or a backlog left behind."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
