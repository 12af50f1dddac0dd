"""A table with a row per user or item, and the random numbers that start a row."""

import numpy as np
from numpy.typing import DTypeLike, NDArray

from streamd.learn.compiled import Array, Ints, inlined
from streamd.learn.state import Stateful

Singles = NDArray[np.float32]

_CACHE_LINE = 64


class Table(Stateful):
    """Zeros at full capacity, of which only the rows in use cost memory or are saved."""

    per_row = ("values",)

    def __init__(self, capacity: int, width: int, dtype: DTypeLike = np.float32) -> None:
        size = capacity * width * np.dtype(dtype).itemsize
        memory = np.zeros(size + _CACHE_LINE, np.uint8)
        start = -memory.ctypes.data % _CACHE_LINE  # aligned, so that a row touches the fewest cache lines
        self.values: Array = memory[start : start + size].view(dtype).reshape(capacity, width)


def cover(rows: Ints, *tables: Table) -> None:
    """Count `rows` as in use in each table. Kernels do not check bounds, so this does."""
    if len(rows):
        used, capacity = int(rows.max()) + 1, len(tables[0].values)
        if used > capacity or rows.min() < 0:
            raise ValueError(f"users and items are numbered from 0, and this one must be below {capacity}")
        for table in tables:
            table.rows_used = max(table.rows_used, used)


@inlined
def draw(seed: Ints) -> int:
    """31 random bits from a linear congruential generator, whose state is `seed[0]`."""
    state = np.uint64(seed[0]) * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    seed[0] = np.int64(state)
    return np.int64(state >> np.uint64(33))  # type: ignore[return-value]


@inlined
def scatter(values: Singles, row: int, start: int, spread: float, seed: Ints) -> None:
    """Fill a row, from column `start`, with uniform noise of mean 0 and standard deviation `spread`."""
    for column in range(start, values.shape[1]):
        values[row, column] = (draw(seed) / 2**30 - 1.0) * 3**0.5 * spread
