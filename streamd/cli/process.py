"""Settings of the whole process, which suit work that comes in batches."""

import atexit
import ctypes
import gc
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune_process() -> None:
    # The matrices are small: more threads would spin, and make results depend on the machine.
    for library in ("OPENBLAS", "MKL", "OMP"):
        os.environ.setdefault(f"{library}_NUM_THREADS", "1")
    gc.set_threshold(50_000, 20, 100)  # imports and batches make thousands of objects that hold no cycles
    atexit.register(gc.freeze)  # or exiting would spend a fifth of a second collecting numba's objects
    if platform.libc_ver()[0] == "glibc":
        # By default, each batch's buffers go back to the kernel, and the next batch faults them in again.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 8 << 20)
        mallopt(_M_TRIM_THRESHOLD, 32 << 20)
