"""What the tables with a row per user or item share: their axes, and the random numbers that start a row."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamd.compiled import Ints, inlined
from streamd.state import Rows, Store

Singles = NDArray[np.float32]
Record = Any
"""One row of a table, whose fields are read and written by name."""
DRAWN_BITS = 31
_MULTIPLIER, _INCREMENT = 6364136223846793005, 1442695040888963407  # those of Knuth's MMIX


def axis(store: Store, name: str, rows: Rows | int) -> Rows:
    """A pipeline shares its axes among its models. In the library, each model is only told how long they are."""
    return rows if isinstance(rows, Rows) else store.rows(name, most=rows)


def cover(rows: Rows, places: Ints) -> None:
    """Count `places` as in use. Kernels do not check bounds, so this does."""
    if len(places):
        if places.max() >= rows.capacity or places.min() < 0:
            raise ValueError(f"users and items are numbered from 0, and this one must be below {rows.capacity}")
        rows.use(int(places.max()) + 1)


@inlined
def draw(seed: Ints) -> int:
    """`DRAWN_BITS` random bits from a linear congruential generator, whose state is `seed[0]`."""
    state = np.uint64(seed[0]) * np.uint64(_MULTIPLIER) + np.uint64(_INCREMENT)
    seed[0] = np.int64(state)
    return np.int64(state >> np.uint64(64 - DRAWN_BITS))  # type: ignore[return-value]


@inlined
def scatter(values: Singles, row: int, spread: float, seed: Ints) -> None:
    """Fill a row with uniform noise of mean 0 and standard deviation `spread`."""
    for column in range(values.shape[1]):
        values[row, column] = (draw(seed) / (1 << (DRAWN_BITS - 1)) - 1.0) * 3**0.5 * spread
