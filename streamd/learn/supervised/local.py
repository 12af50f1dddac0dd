"""Locally weighted regression: for each event, a line fitted to the latest events, weighted by e^(−d²/2τ²).

d is the distance between standardised features. With no τ given, it is half the distance to the k-th nearest event,
where k is a few for each weight, so a neighbourhood is narrow where events are dense.
"""

import math

import numpy as np

from streamd.compiled import Floats, Ints, compiled
from streamd.learn.supervised.arguments import checked_amount, checked_count
from streamd.learn.supervised.exact import solve
from streamd.learn.supervised.learner import Design, Learner, Space
from streamd.learn.supervised.scaling import FENCE, clip
from streamd.state import Rows, Store

PLACES = 16
"""Events are compared on this many categories; any more share the places."""
MISMATCH = 9.0
"""What a differing category adds to d²."""
NEGLIGIBLE = 1e-6
"""An event with less than this share of the nearest one's weight is skipped."""
SLOTS_IN_PLACE, SLOT_BITS = 3, 20
"""Categories that share a place lie side by side in its 64 bits."""
NEIGHBOURS, NEIGHBOURS_PER_WEIGHT = 20, 5
"""k is the first, plus the second for each weight."""
LEAST_SPREAD = 1e-12
"""Added to 2τ², which is 0 where the k nearest events are the same as this one."""
RIDGE, LEAST_RIDGE = 0.02, 1e-6
"""So that a few neighbours cannot tilt the line far: a share of 2τ², or next to nothing where τ is given."""


class LocalLearner(Learner):
    def __init__(
        self, space: Space, history: int = 1000, bandwidth: float | None = None, l2: float = 0.0, degree: int = 1
    ) -> None:
        self.history, self.bandwidth = checked_count("history", history), checked_amount("bandwidth", bandwidth or 0)
        super().__init__(space, degree, l2)

    def _declare(self, store: Store, rows: Rows) -> None:
        self._axis, places = self._columns("columns"), PLACES if self.vocabulary.rows.capacity else 0
        self._values = store.array("values", rows, self.history, self._axis)
        self._places = store.array("places", rows, self.history, places, dtype=np.int64)
        self._events = store.array("events", rows, dtype=np.int64)
        self._used_from = store.array("used_from", rows, self._axis, dtype=np.int64)

    def _refit_terms(self) -> None:
        """A new term is left out until as many events have it as lack it now."""
        rows, added = slice(self.space.rows.used), self._axis.added
        self._values[rows, :, added] = np.nan
        self._used_from[rows, added] = (self._events[rows] + self._events[rows].clip(max=self.history))[:, None]

    def _step(self, design: Design) -> Floats:
        values, (_, means, sigmas) = self._scaled_values(design)
        places = np.zeros((len(values), self._places.shape[2]), np.int64)
        for k, slots in enumerate(design.slots.T):
            places[:, k % PLACES] += (slots + 1) << (k // PLACES % SLOTS_IN_PLACE * SLOT_BITS)
        options = self.bandwidth, self.l2
        tables = self._values, self._places, self._events, self._used_from
        return _predict(*tables, *options, values, means, sigmas, places, design.rows)


@compiled
def _standard(value: float, mean: float, sigma: float) -> float:
    return clip((value - mean) / sigma, FENCE) if sigma > 0 and not math.isnan(value) else 0.0


@compiled
def _ranked(distances: Floats, count: int, rank: int) -> float:
    """The `rank`-th least of the first `count`."""
    least = np.empty(rank)
    for j in range(count):
        at = min(j, rank)
        while at and least[at - 1] > distances[j]:
            if at < rank:
                least[at] = least[at - 1]
            at -= 1
        if at < rank:
            least[at] = distances[j]
    return float(least[rank - 1])


@compiled
def _fit_line(offsets: Floats, distances: Floats, count: int, bandwidth: float, l2: float) -> float:
    """The weighted line's value at the event, given each neighbour's target and its offsets from the event."""
    width, nearest = offsets.shape[1], _ranked(distances, count, np.int64(1))  # type: ignore[arg-type]
    neighbours = min(count, NEIGHBOURS + NEIGHBOURS_PER_WEIGHT * width)
    spread = 2 * bandwidth**2 if bandwidth else _ranked(distances, count, neighbours) / 2 + LEAST_SPREAD
    matrix, vector, x = np.zeros((width, width)), np.zeros(width), np.empty(width)
    low, high = math.inf, -math.inf
    for n in range(count):
        if distances[n] - nearest < -spread * math.log(NEGLIGIBLE):
            weight, y = math.exp((nearest - distances[n]) / spread), offsets[n, 0]
            low, high = min(low, y), max(high, y)
            for j in range(width):
                x[j] = offsets[n, j] if j else 1.0
                vector[j] += weight * x[j] * y
                for k in range(j + 1):
                    matrix[j, k] += weight * x[j] * x[k]
    for j in range(1, width):
        matrix[j, j] += l2 * matrix[0, 0] + (LEAST_RIDGE if bandwidth else RIDGE * spread / width)
    solve(matrix, vector)
    return min(max(float(vector[0]), low - (high - low) / 2), high + (high - low) / 2)


@compiled
def _predict(
    past: Floats,
    past_places: Ints,
    events: Ints,
    used_from: Ints,
    bandwidth: float,
    l2: float,
    values: Floats,
    means: Floats,
    sigmas: Floats,
    places: Ints,
    rows: Ints,
) -> Floats:
    history, width = past.shape[1], past.shape[2]
    predictions, own = np.empty(len(rows)), np.empty(width)
    offsets, distances = np.empty((history, width)), np.empty(history)
    for i in range(len(rows)):
        row, count = rows[i], min(events[rows[i]], history)
        for j in range(width):
            own[j] = _standard(values[i, j], means[i, j], sigmas[i, j])
        for n in range(count):
            offsets[n, 0], distance = _standard(past[row, n, 0], means[i, 0], sigmas[i, 0]), 0.0
            for j in range(1, width):
                offsets[n, j] = 0.0
                if not math.isnan(values[i, j]) and events[row] >= used_from[row, j]:
                    offsets[n, j] = _standard(past[row, n, j], means[i, j], sigmas[i, j]) - own[j]
                distance += offsets[n, j] ** 2
            for k in range(places.shape[1]):
                distance += MISMATCH * (past_places[row, n, k] != places[i, k])
            distances[n] = distance
        line = _fit_line(offsets, distances, count, bandwidth, l2) if count else 0.0
        predictions[i] = means[i, 0] + sigmas[i, 0] * line
        if not math.isnan(values[i, 0]):
            for j in range(width):
                past[row, events[row] % history, j] = values[i, j]
            for k in range(places.shape[1]):
                past_places[row, events[row] % history, k] = places[i, k]
            events[row] += 1
    return predictions
