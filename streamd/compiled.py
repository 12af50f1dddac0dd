"""How every kernel is compiled, and the array types that kernels take."""

import re
import sys
import warnings
from collections.abc import Callable
from functools import cache
from hashlib import blake2b
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, overload
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Int32s = NDArray[np.int32]
Flags = NDArray[np.bool_]
Array = NDArray[Any]

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function, **options: Any) -> Function:
    """Compile on first use and cache on disk. The kernel releases the GIL, and divides by zero as numpy does."""
    kernel = numba.njit(nogil=True, error_model="numpy", **options)(function)
    if kernel is not function:  # as it is under NUMBA_DISABLE_JIT
        try:
            kernel.enable_caching()
        except RuntimeError:
            warnings.warn("kernels are compiled at each start; set NUMBA_CACHE_DIR to a writable folder", stacklevel=1)
        else:
            # numba checks only the kernel's own file, so after an upgrade it would keep an old helper from another.
            # The version is compared before the index is unpickled, which fails if a class in it is gone.
            index, stamp = kernel._cache._cache_file, _stamp(function.__module__)
            index._source_stamp, index._version = stamp, (numba.__version__, stamp)
    return cast(Function, kernel)


def uncounted(function: Function) -> Function:
    """As `compiled`, for a loop that allocates nothing itself, and so need not count references at each turn."""
    return compiled(function, _nrt=False)


def inlined(function: Function) -> Function:
    """As `compiled`, for a small helper in a hot loop: a real call would count references to each array passed."""
    return compiled(function, inline="always")


def prefetch(array: Array, place: int) -> None:
    """In a kernel, start to bring `array[place]` into the processor's cache, and do not wait. It must be contiguous."""


def _prefetch(_: Any, array: Any, place: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = builder.gep(context.make_array(array)(context, builder, values[0]).data, [values[1]])
        pointer, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        signature = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(function, [builder.bitcast(address, pointer), flag(1), flag(3), flag(1)])  # write, keep, data

    return numba.void(array, numba.intp), generate


_instruction = intrinsic(_prefetch)
overload(prefetch, strict=False, inline="always")(lambda array, place: lambda array, place: _instruction(array, place))


@cache
def _stamp(module: str) -> bytes:
    """A digest of what a module imports from its own top-level package, and of its folder.

    The folder counts because a kernel may call methods, by overload, of a neighbour that it does not import.
    """
    imports = re.compile(rf"^from ({module.partition('.')[0]}\.[\w.]+) import", re.MULTILINE)
    digest, reached = blake2b(), [module]
    for path in sorted(Path(sys.modules[module].__file__ or "").parent.rglob("*.py")):
        digest.update(path.read_bytes())
    for name in reached:
        source = Path(sys.modules[name].__file__ or "").read_text("utf-8")
        digest.update(source.encode())
        reached += [found for found in imports.findall(source) if found in sys.modules and found not in reached]
    return digest.digest()
