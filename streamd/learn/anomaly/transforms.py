"""Transforms that bring a feature closer to a Gaussian. None of them depends on the feature's scale."""

import math
from collections.abc import Sequence

import numpy as np

from streamd.learn.anomaly.density import hot
from streamd.learn.compiled import Flags, Floats, Ints, uncounted
from streamd.learn.state import Stateful

NONE, LOG, SQRT, RATE = range(4)
_CODES = {None: NONE, "log": LOG, "sqrt": SQRT, "rate": RATE}


class Transforms(Stateful):
    """`log` reads zero or less as half of the key's smallest positive value. `sqrt` keeps the sign. `rate` is a
    counter's increase per second (per event, without times), and is missing at a reset.
    """

    per_row = ("memory",)

    def __init__(self, names: Sequence[str | None], keys: int = 1) -> None:
        self.codes: Ints = np.array([_CODES[name] for name in names])
        self._columns = np.flatnonzero(self.codes)
        self.memory: Floats = np.zeros((keys, len(self._columns), 2))

    def apply(self, x: Floats, rows: Ints, fresh: Flags, times: Ints, learning: bool) -> Floats:
        if not len(self._columns):
            return x
        x = x.copy()
        _apply(self.codes, self._columns, self.memory, x, rows, fresh, times, learning)
        return x


@hot
def restore(code: int, value: float) -> float:
    """A transformed value in the user's units; a rate stays a rate."""
    if code == LOG:
        return math.exp(min(value, 709.0))
    return value * abs(value) if code == SQRT else value


@uncounted
def _apply(
    codes: Ints, columns: Ints, memory: Floats, x: Floats, rows: Ints, fresh: Flags, times: Ints, learning: bool
) -> None:
    for i in range(len(x)):
        for place in range(len(columns)):
            j, row = columns[place], rows[i]
            value = x[i, j]
            known, then = (math.nan, 0.0) if fresh[i] or row < 0 else (memory[row, place, 0], memory[row, place, 1])
            if math.isnan(value):
                pass
            elif codes[j] == SQRT:
                x[i, j] = math.copysign(math.sqrt(abs(value)), value)
            elif codes[j] == LOG:
                if value > 0 and not value >= known:
                    known = value
                x[i, j] = math.log(value) if value > 0 else math.log(known) - math.log(2)
            else:
                seconds = (times[i] - then) / 1000 if times[i] or then else 1.0
                x[i, j] = (value - known) / seconds if value >= known and seconds > 0 else math.nan
                known, then = value, float(times[i])
            if learning:
                memory[row, place, 0], memory[row, place, 1] = known, then
