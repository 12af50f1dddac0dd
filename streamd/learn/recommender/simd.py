"""Arithmetic on whole rows of the ranker's vectors, in a few machine instructions.

The compiler unrolls a loop this short and then leaves it scalar, so these spell out the vector operations. The order
of additions is fixed, so results do not depend on the processor's vector width.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from streamd.compiled import inlined
from streamd.learn.recommender.rows import Singles

_LANES = 8
WIDTH = 3 * _LANES
"""The columns of every array passed to `dot` and `add_scaled`, which must be C-contiguous float32."""

_VECTOR = ir.VectorType(ir.FloatType(), _LANES)
_INDEX = ir.IntType(32)

# A float32's bits, read as an integer, are its base-2 logarithm by straight lines between powers of two.
_FRACTION_MASK, _PER_BIT, _EXPONENT_BIAS = (1 << 23) - 1, np.float32(2**-23), np.float32(127)
_BULGE = np.float32(0.3466)  # of the parabola that best fits what those lines miss
_LOG_2 = np.float32(0.693147)


def _parts(context: Any, builder: Any, array_type: Any, array: Any, row: Any) -> list[Any]:
    """Pointers to the vectors that make up a row."""
    data = builder.bitcast(context.make_array(array_type)(context, builder, array).data, _VECTOR.as_pointer())
    first = builder.mul(row, row.type(WIDTH // _LANES))
    return [builder.gep(data, [builder.add(first, row.type(part))]) for part in range(WIDTH // _LANES)]


def _shuffled(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INDEX, _LANES), lanes))


def _dot(_: Any, a: Any, i: Any, b: Any, j: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        pairs = zip(_parts(context, builder, a, *values[:2]), _parts(context, builder, b, *values[2:]), strict=True)
        total, *others = (builder.fmul(builder.load(x, align=4), builder.load(y, align=4)) for x, y in pairs)
        for product in others:
            total = builder.fadd(total, product)
        for distance in (4, 2, 1):
            total = builder.fadd(total, _shuffled(builder, total, [lane ^ distance for lane in range(_LANES)]))
        return builder.extract_element(total, _INDEX(0))

    return types.float32(a, types.intp, b, types.intp), generate


def _add_scaled(_: Any, a: Any, i: Any, b: Any, j: Any, factor: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        factors = _shuffled(builder, builder.insert_element(_VECTOR(None), values[4], _INDEX(0)), [0] * _LANES)
        pairs = zip(_parts(context, builder, a, *values[:2]), _parts(context, builder, b, *values[2:4]), strict=True)
        for x, y in pairs:
            scaled = builder.fmul(builder.load(y, align=4), factors)
            builder.store(builder.fadd(builder.load(x, align=4), scaled), x, align=4)

    return types.void(a, types.intp, b, types.intp, types.float32), generate


dot = cast(Callable[[Singles, int, Singles, int], float], intrinsic(_dot))
"""`dot(a, i, b, j)` is `a[i] @ b[j]`. For kernels only."""
add_scaled = cast(Callable[[Singles, int, Singles, int, float], None], intrinsic(_add_scaled))
"""`add_scaled(a, i, b, j, factor)` is `a[i] += factor * b[j]`. For kernels only."""


@inlined
def rough_log(value: float) -> float:
    """The natural logarithm of a positive float32, within 0.003. Unlike the exact one, it runs on vectors."""
    bits = np.float32(value).view(np.int32)
    fraction = np.float32(np.int32(bits & _FRACTION_MASK)) * _PER_BIT
    bulge = _BULGE * fraction * (np.float32(1) - fraction)
    return (np.float32(bits) * _PER_BIT - _EXPONENT_BIAS + bulge) * _LOG_2  # type: ignore[return-value]
