"""k-means: choose k centres that minimise the cost J = mean ‖x − nearest centre‖²."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from streamd.compiled import Floats, Ints, compiled
from streamd.learn.tables import finite_table

TOLERANCE = 1e-4
"""A start has settled once a round lowers the cost by less than this share."""

_NOISE = 0.03  # a fall in log cost that a luckier start alone may bring
_CHANCE_BEND = 1.0  # what sampling alone may add on a smooth curve
_LOYALTY = 3  # the current k's bend also counts for a third more
_CLEAR_GAP, _WIDE_GAP = 5.0, 6.0  # a `least_gap` at which no group has been cut, and one that earns a cluster by itself
_NO_COST = 1e-12  # of the cost with one cluster: any less is rounding
_TRIALS = 4  # rows tried for each centre: k-means++'s usual 2 + log k, for a usual k
_MODULUS, _MULTIPLIER = 2**31 - 1, 48_271  # of Lehmer's generator, whose whole state is one integer
_SEED_FACTOR, _SEED_OFFSET = 1_103_515_245, 123_456_789  # so that small seeds do not all draw the first row first


class KMeans:
    """k-means++ from several starts, keeping the best. The same data and `seed` always give the same centres.

    With `centres`, there is one start, from those, and at most `iterations` rounds of assigning and averaging.
    After `fit`, `centres` is (k, d), `labels` is each row's cluster and `cost` is J.

    >>> KMeans(2).fit([[0.0], [1.0], [10.0], [11.0]]).cost
    0.25
    """

    centres: Floats
    labels: Ints
    cost: float

    def __init__(
        self, clusters: int, *, starts: int = 4, iterations: int = 100, seed: int = 0, centres: ArrayLike | None = None
    ) -> None:
        if min(clusters, starts) < 1 or iterations < 0:
            raise ValueError("`clusters` and `starts` must be at least 1, and `iterations` at least 0")
        self.clusters, self.starts, self.iterations, self.seed = clusters, starts, iterations, seed
        self._start = None if centres is None else finite_table(centres)
        if self._start is not None and len(self._start) != clusters:
            raise ValueError(f"expected {clusters} starting centres, and got {len(self._start)}")

    def fit(self, x: ArrayLike) -> Self:
        """Learn from an (n, d) array."""
        points = finite_table(x, None if self._start is None else self._start.shape[1])
        if len(points) < self.clusters:
            raise ValueError(f"{self.clusters} clusters need at least as many rows, and there are {len(points)}")
        if self._start is None:
            self.centres, self.labels, self.cost = kmeans(
                points, self.clusters, self.starts, self.iterations, self.seed
            )
        else:
            self.centres, self.labels = self._start.copy(), np.empty(len(points), np.int64)
            self.cost = _settle(_columns(points), self.centres, self.labels, self.iterations, 0.0)
        return self

    def predict(self, x: ArrayLike) -> Ints:
        """The nearest centre to each row."""
        return np.asarray(self.transform(x).argmin(axis=1))

    def transform(self, x: ArrayLike) -> Floats:
        """(n, k): the distance from each row to each centre."""
        if not hasattr(self, "centres"):
            raise ValueError("call `fit` first")
        points = finite_table(x, self.centres.shape[1])
        return np.stack([np.linalg.norm(points - centre, axis=1) for centre in self.centres], axis=1)


def least_gap(points: Floats, model: KMeans) -> float:
    """The least distance between two centres, in standard deviations of their rows along the line that joins them.

    Cutting one group in two gives about 3. `model` must have been fitted to `points`.
    """
    used, labels, sizes = np.unique(model.labels, return_inverse=True, return_counts=True)
    centres = model.centres[used]
    along = (points - centres[labels]) @ centres.T
    along -= along[np.arange(len(points)), labels, None]
    spreads = np.eye(len(used))[labels].T @ along**2 / sizes[:, None]  # each is times the squared distance
    squares = ((centres[:, None] - centres) ** 2).sum(axis=2)
    pairs = np.triu_indices(len(used), 1)
    with np.errstate(divide="ignore"):
        return float(np.min(squares[pairs] / np.sqrt((spreads + spreads.T)[pairs] / 2), initial=np.inf))


def elbow(costs: Sequence[float], current: int = 0, gaps: Sequence[float] = ()) -> int:
    """The k at which the curve bends most, given the costs of k = 1, 2, 3 …; the last k cannot be chosen.

    The bend is the fall in log cost on reaching k, over the largest fall that any further centre brings. The
    `current` k is kept unless another bends clearly more, so that the choice does not flicker on a smooth curve.
    Given the `least_gap` of each k, a bend counts for less if it comes of cutting through a group, and k goes on past
    the bend while each further cluster stands well apart: a small one lowers the cost little.
    """
    floor = _NO_COST * costs[0] or 1.0
    logs = np.log(np.maximum(np.minimum.accumulate(costs), floor))
    falls = logs[:-1] - logs[1:]
    if len(falls) < 2 or not falls.any():
        return 1
    later = np.maximum.accumulate(falls[::-1])[::-1]
    bends = falls[:-1] / (later[1:] + _NOISE)
    if len(gaps):
        bends *= (np.minimum(gaps[1:-1], _CLEAR_GAP) / _CLEAR_GAP) ** 2
    if 0 <= current - 2 < len(bends):
        bends[current - 2] += _CHANCE_BEND + bends[current - 2] / _LOYALTY
    k = int(np.argmax(bends)) + 2
    while k < len(gaps) - 1 and gaps[k] > _WIDE_GAP:
        k += 1
    return k


@compiled
def kmeans(points: Floats, clusters: int, starts: int, iterations: int, seed: int) -> tuple[Floats, Ints, float]:
    """The (k, d) centres, each row's cluster, and the cost, for at least one finite row. Kernels may call this.

    With fewer than k distinct rows, some clusters are left empty.
    """
    columns = _columns(points)
    best = (np.empty((0, 0)), np.empty(0, np.int64), np.inf)
    random = (seed % _MODULUS * _SEED_FACTOR + _SEED_OFFSET) % (_MODULUS - 1) + 1
    for start in range(starts):
        centres, labels = np.empty((clusters, len(columns))), np.empty(len(points), np.int64)
        random = _spread_out(columns, centres, random)
        cost = _settle(columns, centres, labels, iterations, TOLERANCE)
        if start == 0 or cost < best[2]:
            best = (centres, labels, cost)
    return best


@compiled
def _columns(points: Floats) -> Floats:
    """The transpose, in which a loop over rows is a loop over neighbours, and so is vectorised."""
    columns = np.empty((points.shape[1], points.shape[0]))
    for i in range(points.shape[0]):
        for j in range(points.shape[1]):
            columns[j, i] = points[i, j]
    return columns


@compiled
def _measure(columns: Floats, centres: Floats, cluster: int, squares: Floats) -> None:
    """Fill `squares` with each row's squared distance to one centre."""
    for i in range(len(squares)):
        squares[i] = 0.0
    for j in range(len(columns)):
        centre = centres[cluster, j]
        for i in range(len(squares)):
            gap = columns[j, i] - centre
            squares[i] += gap * gap


@compiled
def _spread_out(columns: Floats, centres: Floats, random: int) -> int:
    """Greedy k-means++: each centre is the best of a few rows, drawn with a chance of D². Gives the next `random`."""
    features, rows = columns.shape
    nearest, squares, kept = np.empty(rows), np.empty(rows), np.empty(rows)
    for i in range(rows):
        nearest[i] = 1.0
    total = float(rows)
    for cluster in range(len(centres)):
        least, chosen = np.inf, 0
        for trial in range(_TRIALS if cluster else 1):
            random = random * _MULTIPLIER % _MODULUS
            row, left = 0, total * random / _MODULUS - nearest[0]
            while left >= 0 and row < rows - 1:
                row += 1
                left -= nearest[row]
            for j in range(features):
                centres[cluster, j] = columns[j, row]
            _measure(columns, centres, cluster, squares)
            cost = 0.0
            for i in range(rows):
                if cluster and nearest[i] < squares[i]:
                    squares[i] = nearest[i]
                cost += squares[i]
            if trial == 0 or cost < least:
                least, chosen, kept, squares = cost, row, squares, kept
        for j in range(features):
            centres[cluster, j] = columns[j, chosen]
        total, nearest, kept = least, kept, nearest
    return random


@compiled
def _settle(columns: Floats, centres: Floats, labels: Ints, iterations: int, tolerance: float) -> float:
    """Lloyd's rounds, in place, giving the cost. A centre that has no rows stays where it is."""
    features, rows = columns.shape
    nearest, squares = np.empty(rows), np.empty(rows)
    before = np.inf
    while True:
        for cluster in range(len(centres)):
            _measure(columns, centres, cluster, squares)
            for i in range(rows):
                closer = (cluster == 0) | (squares[i] < nearest[i])
                nearest[i] = squares[i] if closer else nearest[i]
                labels[i] = cluster if closer else labels[i]
        cost = 0.0
        for i in range(rows):
            cost += nearest[i]
        if iterations <= 0 or not before - cost > tolerance * cost:
            return float(cost / rows)
        before, iterations = cost, iterations - 1

        sums = np.zeros((len(centres), features + 1))
        for i in range(rows):
            label = labels[i]
            sums[label, features] += 1.0
            for j in range(features):
                sums[label, j] += columns[j, i]
        for cluster in range(len(centres)):
            if sums[cluster, features]:
                for j in range(features):
                    centres[cluster, j] = sums[cluster, j] / sums[cluster, features]
