"""How every kernel is compiled, and the array types that kernels take."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Array = NDArray[Any]

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compile on first use and cache on disk. The kernel releases the GIL, and divides by zero as numpy does."""
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def uncounted(function: Function) -> Function:
    """As `compiled`, for a loop that allocates nothing itself, and so need not count references at each turn."""
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy", _nrt=False)(function))


def inlined(function: Function) -> Function:
    """As `compiled`, for a small helper in a hot loop: a real call would count references to each array passed."""
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy", inline="always")(function))
