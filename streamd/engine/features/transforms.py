"""Counters' rates, and transforms that bring a feature closer to a Gaussian. None depends on the feature's scale."""

import math
from collections.abc import Sequence

import numpy as np

from streamd.compiled import Array, Floats, Ints, uncounted
from streamd.engine.features.plan import Plan
from streamd.events.derive.terms import Term
from streamd.state import Field, Rows, Store

RECORD_STEP = 1.0
"""The least seconds between two readings that have only their records' timestamps. Those tell when a reading was sent,
and a file is sent in milliseconds: its rates are then per event, as they are in a replay."""


class Transforms:
    """A row of -1 is a key of which nothing is known."""

    def __init__(self, store: Store, keys: Rows, plan: Plan, timed: bool) -> None:
        """`timed` tells whether events or windows have times of their own."""
        self._least_step = 0.0 if timed else RECORD_STEP
        self.names: Sequence[str | None] = [feature.transform for feature in plan.features]
        self._logs = [place for place, name in enumerate(self.names) if name == "log"]
        self._roots = [place for place, name in enumerate(self.names) if name == "sqrt"]
        self._rates = plan.rates
        unknown = Field(float, initial=math.nan)
        logged = store.labels("logged", [plan.state_labels[place] for place in self._logs])
        self.least = store.array("least", keys, logged, dtype=unknown)
        """Each key's smallest positive value."""
        counter = store.labels("counter", list(map(str, plan.rates)))
        self.readings = store.table("readings", keys, counter, value=unknown, time=np.int64)

    def rate(self, term: Term, values: Floats, rows: Ints, times: Ints, learning: bool) -> Floats:
        """A counter's increase per second. It is missing at a reset, and until time has moved on."""
        rates = np.array(values)
        _rate(self.readings, self._rates.index(term), rates, rows, times, self._least_step, learning)
        return rates

    def apply(self, raw: Floats, rows: Ints, learning: bool) -> Floats:
        """`log` reads zero or less as half of the key's smallest positive value. `sqrt` keeps the sign."""
        if not (self._logs or self._roots):
            return raw
        x = raw.copy()
        for place, column in enumerate(self._logs):
            _log(self.least, place, x, column, rows, learning)
        x[:, self._roots] = np.copysign(np.sqrt(np.abs(raw[:, self._roots])), raw[:, self._roots])
        return x

    def undo(self, x: Floats) -> Floats:
        """Values (..., features) in their own units. A rate stays a rate."""
        raw = x.copy()
        raw[..., self._logs] = np.exp(np.minimum(x[..., self._logs], 709.0))
        raw[..., self._roots] *= np.abs(x[..., self._roots])
        return raw


@uncounted
def _rate(
    readings: Array, place: int, values: Floats, rows: Ints, times: Ints, least_step: float, learning: bool
) -> None:
    for i in range(len(values)):
        value, values[i] = values[i], math.nan
        if rows[i] < 0 or math.isnan(value):
            continue
        last = readings[rows[i], place]
        seconds = (times[i] - last["time"]) / 1000
        if value >= last["value"] and seconds >= 0:
            if not max(seconds, least_step):
                continue  # the increase is left for the next reading
            values[i] = (value - last["value"]) / max(seconds, least_step)
        if learning:
            last["value"], last["time"] = value, times[i]


@uncounted
def _log(least: Floats, place: int, x: Floats, column: int, rows: Ints, learning: bool) -> None:
    for i in range(len(x)):
        value, known = x[i, column], math.nan if rows[i] < 0 else least[rows[i], place]
        if value > 0:
            x[i, column] = math.log(value)
            if learning and not value >= known:
                least[rows[i], place] = value
        elif value <= 0:
            x[i, column] = math.log(known) - math.log(2)
