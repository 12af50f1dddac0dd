"""The regularised normal equation, from running sums: θ = (ZᵀZ/m + λI)⁻¹ Zᵀy/m, on standardised features Z.

The sums are kept about the running mean, so large offsets cost no precision. The equation is solved again whenever
the events have grown by a sixteenth, or by four for each weight.
"""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from streamd.learn.compiled import Floats, Ints, compiled
from streamd.learn.supervised.estimators import Regressor
from streamd.learn.supervised.learner import Axis, Design, Shard
from streamd.learn.supervised.scaling import FENCE, LARGEST_SQUARED, PROOF, clip

WILD = 10.0
"""An event is left out if a value lies this many times farther from the mean than any before it."""

# What is kept of each column. The columns are the target, the terms, then the tokens.
_MEAN, _REACH, _WEIGHT, _KNOWN, _FIELDS = range(5)
_EVENTS, _SOLVED_AT, _TOKENS = range(3)


class ExactRegression(Regressor):
    """Least squares over every event so far. A missing value counts as the mean."""

    max_tokens = 256
    tokens_per_row = True
    centres_products = False

    def refresh(self) -> None:
        _solve_row(self._sums[0], self._columns[0], self._counts[0], self.terms, self.l2)

    def raw_weights(self, row: int = 0) -> Floats:
        means, weights = self._columns[row, _MEAN], self._columns[row, _WEIGHT]
        return np.array([[means[0] - weights @ means, *weights[1 : 1 + self.terms]]])

    def _allocate(self) -> None:
        width = 1 + self.terms + self.capacity.tokens
        self._sums = self._table("sums", Axis.ROW, width, width)
        self._columns = self._table("columns", Axis.ROW, _FIELDS, width)
        self._counts = self._table("counts", Axis.ROW, 3, dtype=np.int64)

    def _step(self, design: Design) -> Floats:
        values, (z, _, sigmas) = self._scaled_values(design)
        return _fit(self._sums, self._columns, self._counts, self.l2, values, z, sigmas, design.slots, design.rows)

    def _merge(self, shards: Sequence[Shard[Self]]) -> None:
        sums, means, dense = np.zeros_like(self._sums[0]), self._columns[0, _MEAN], 1 + self.terms
        for shard, _, slots in shards:
            places = np.concatenate([np.arange(dense), dense + slots])
            own, count, before = slice(len(places)), shard._counts[0, _EVENTS], self._counts[0, _EVENTS]
            lower = shard._sums[0, own, own]
            np.add.at(sums, np.ix_(places, places), lower + np.tril(lower, -1).T)
            gap, share = (
                np.bincount(places, shard._columns[0, _MEAN, own], len(means)) - means,
                count / max(before + count, 1),
            )
            sums += before * share * np.outer(gap, gap)
            means += share * gap
            self._counts[0, _EVENTS] += count
        self._sums[0], self._counts[0, _TOKENS] = np.tril(sums), self.vocabulary.rows_used
        self._columns[0, _KNOWN] = 1
        self.refresh()


@compiled
def solve(matrix: Floats, vector: Floats) -> None:
    """Replace `vector` by x in Ax = vector, by Cholesky's method on A's lower triangle, which is overwritten.

    A column that the earlier ones already explain gets 0.
    """
    for j in range(len(vector)):
        least = 1e-11 * matrix[j, j]
        for k in range(j + 1):
            rest = matrix[j, k]
            for m in range(k):
                rest -= matrix[j, m] * matrix[k, m]
            if k < j:
                matrix[j, k] = rest / matrix[k, k]
                vector[j] -= matrix[j, k] * vector[k]
            else:
                matrix[j, j] = math.sqrt(rest) if rest > least else math.inf
        vector[j] /= matrix[j, j]
    for j in range(len(vector) - 1, -1, -1):
        vector[j] /= matrix[j, j]
        for k in range(j):
            vector[k] -= matrix[j, k] * vector[j]


@compiled
def _scarce(events: int, size: int) -> bool:
    """Too few events to pin the weights down."""
    return events < 2 * size + 10


@compiled
def _solve_row(sums: Floats, columns: Floats, counts: Ints, terms: int, l2: float) -> None:
    events, size = counts[_EVENTS], terms + counts[_TOKENS]
    matrix, vector = np.empty((size, size)), np.empty(size)
    for j in range(size):
        vector[j] = sums[j + 1, 0]
        for k in range(j + 1):
            matrix[j, k] = sums[j + 1, k + 1]
        if j < terms:
            matrix[j, j] *= 1 + max(l2, _scarce(events, terms) / max(events, 1))
        else:  # a slight ridge centres a category's weights, so that an unknown value is an average one
            matrix[j, j] += max(l2 * events, 0.01)
    solve(matrix, vector)
    for j in range(size):
        columns[_WEIGHT, j + 1] = vector[j] if abs(vector[j]) < LARGEST_SQUARED else 0.0
    counts[_SOLVED_AT] = events


@compiled
def _fit(
    sums: Floats,
    columns: Floats,
    counts: Ints,
    l2: float,
    values: Floats,
    z: Floats,
    sigmas: Floats,
    slots: Ints,
    rows: Ints,
) -> Floats:
    predictions, gaps, dense = np.empty(len(rows)), np.empty(sums.shape[1]), values.shape[1]
    for i in range(len(rows)):
        row, wild, spoiled = rows[i], False, False
        events, width = counts[row, _EVENTS], dense + counts[row, _TOKENS]
        for k in range(slots.shape[1]):
            width = max(width, dense + slots[i, k] + 1)
        for j in range(width):
            gaps[j] = -columns[row, _MEAN, j]
            if j < dense:
                gaps[j] = 0.0 if math.isnan(values[i, j]) else gaps[j] + clip(values[i, j], LARGEST_SQUARED)
                wild |= events >= PROOF and abs(z[i, j]) == FENCE and abs(gaps[j]) > WILD * columns[row, _REACH, j] > 0
                spoiled |= PROOF <= events < 1000 and 0 < events * (100 * sigmas[i, j]) ** 2 < sums[row, j, j]
        for k in range(slots.shape[1]):
            if slots[i, k] >= 0:
                gaps[dense + slots[i, k]] += 1.0
        lift = 0.0
        for j in range(1, width):
            lift += columns[row, _WEIGHT, j] * gaps[j]
        predictions[i] = columns[row, _MEAN, 0] + clip(
            lift, 4 * sigmas[i, 0] if _scarce(events, dense - 1) else LARGEST_SQUARED
        )
        if math.isnan(values[i, 0]) or wild:
            continue

        if spoiled:  # a wild value came among the first events, before it could be known as such: start again
            counts[row, _EVENTS] = counts[row, _SOLVED_AT] = 0
            for j in range(width):
                for field in range(_FIELDS):
                    columns[row, field, j] = 0.0
                for k in range(j + 1):
                    sums[row, j, k] = 0.0
            continue
        share = 1.0 / (events + 1)
        for j in range(width):
            if j < dense and not columns[row, _KNOWN, j]:  # the first value stands in for any missing before it
                columns[row, _MEAN, j], columns[row, _KNOWN, j], gaps[j] = gaps[j], not math.isnan(values[i, j]), 0.0
            columns[row, _MEAN, j] += share * gaps[j]
            columns[row, _REACH, j] = max(columns[row, _REACH, j], abs(gaps[j]))
            weighted = (1.0 - share) * gaps[j]
            for k in range(j + 1):
                sums[row, j, k] += weighted * gaps[k]
        counts[row, _EVENTS], counts[row, _TOKENS] = events + 1, width - dense
        if events + 1 - counts[row, _SOLVED_AT] >= min(events // 16, 4 * width):
            _solve_row(sums[row], columns[row], counts[row], dense - 1, l2)
    return predictions
