"""The regularised normal equation, from running sums: θ = (ZᵀZ/m + λI)⁻¹ Zᵀy/m, on standardised features Z.

The sums are kept about the running mean, so large offsets cost no precision. The equation is solved again whenever
the events have grown by a sixteenth, or by four for each weight.
"""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from streamd.compiled import Array, Floats, Ints, compiled
from streamd.learn.supervised.learner import Design, Learner, Shard
from streamd.learn.supervised.scaling import FENCE, LARGEST_SQUARED, PROOF, SPOILED, clip
from streamd.state import Rows, Store

WILD = 10.0
"""An event is left out if a value lies this many times farther from the mean than any before it."""
YOUTH = 1000
"""Only a row with fewer events than this starts again for being spoiled."""
EVENTS_PER_WEIGHT, SPARE_EVENTS = 2, 10
"""It takes this many events for each weight, and this many more, to pin the weights down."""
SCARCE_CLIP = 4
"""Until then, a prediction is at most this many σ from the mean."""
GROWTH, SOLVE_EVERY = 16, 4
"""How often the equation is solved: see above. Solving costs the cube of the width, and an event its square."""
TOKEN_RIDGE = 0.01
"""Slight, but it centres a category's weights, so that an unknown value is an average one."""
EXPLAINED = 1e-11
"""What the earlier columns leave of a column's variance is rounding, if it is less than this share."""


class ExactLearner(Learner):
    max_tokens = 256
    tokens_per_row = True
    centres_products = False

    def refresh(self) -> None:
        for row in range(self.space.rows.used):
            _solve_row(self._sums[row], self._fits[row], self._counts[row], self.terms.used, self.l2)

    def raw_weights(self, row: int = 0) -> Floats:
        means, weights = self._fits["mean"][row].copy(), self._fits["weight"][row].copy()
        return np.array([[means[0] - weights @ means, *weights[1 : 1 + self.terms.used]]])

    def _declare(self, store: Store, rows: Rows) -> None:
        """The columns are the target, the terms, then the tokens. Only the lower triangle of the sums is kept."""
        self._axis = self._columns("columns", *(f" token {slot}" for slot in range(self.vocabulary.rows.capacity)))
        self._sums = store.array("sums", rows, self._axis, self._axis)
        fields: dict[str, Any] = {"mean": float, "reach": float, "weight": float, "known": np.int32, "wait": np.int32}
        self._fits = store.table("fits", rows, self._axis, **fields)
        self._counts = store.table("counts", rows, events=np.int64, solved_at=np.int64, tokens=np.int64)

    def _refit_terms(self) -> None:
        """A new term is left out until it has shown its spread: two values would fit any slope."""
        rows = slice(self.space.rows.used)
        self._fits["wait"][rows, self._axis.added] = PROOF
        for sums in self._sums[rows]:
            sums[:] = np.tril(sums) + np.triu(sums, 1).T
        self.refresh()

    def _step(self, design: Design) -> Floats:
        values, (z, _, sigmas) = self._scaled_values(design)
        return _fit(self._sums, self._fits, self._counts, self.l2, values, z, sigmas, design.slots, design.rows)

    def _merge(self, shards: Sequence[Shard[Self]]) -> None:
        sums, means, dense = np.zeros_like(self._sums[0]), self._fits["mean"][0], 1 + self.terms.used
        for shard, _, slots in shards:
            places = np.concatenate([np.arange(dense), dense + slots])
            own, count, before = slice(len(places)), shard._counts["events"][0], self._counts["events"][0]
            lower = shard._sums[0, own, own]
            np.add.at(sums, np.ix_(places, places), lower + np.tril(lower, -1).T)
            gap, share = (
                np.bincount(places, shard._fits["mean"][0, own], len(means)) - means,
                count / max(before + count, 1),
            )
            sums += before * share * np.outer(gap, gap)
            means += share * gap
            self._counts["events"][0] += count
        self._sums[0], self._counts["tokens"][0] = np.tril(sums), self.vocabulary.rows.used
        self._fits["known"][0] = 1
        self.refresh()


@compiled
def solve(matrix: Floats, vector: Floats) -> None:
    """Replace `vector` by x in Ax = vector, by Cholesky's method on A's lower triangle, which is overwritten.

    A column that the earlier ones already explain gets 0.
    """
    for j in range(len(vector)):
        least = EXPLAINED * matrix[j, j]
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
    return events < EVENTS_PER_WEIGHT * size + SPARE_EVENTS


@compiled
def _solve_row(sums: Floats, columns: Array, counts: Any, terms: int, l2: float) -> None:
    events, size = counts["events"], terms + counts["tokens"]
    matrix, vector = np.empty((size, size)), np.empty(size)
    for j in range(size):
        vector[j] = sums[j + 1, 0]
        for k in range(j + 1):
            matrix[j, k] = sums[j + 1, k + 1]
        if columns[j + 1]["wait"]:
            matrix[j, j] = 0.0
        elif j < terms:
            matrix[j, j] *= 1 + max(l2, _scarce(events, terms) / max(events, 1))
        else:
            matrix[j, j] += max(l2 * events, TOKEN_RIDGE)
    solve(matrix, vector)
    for j in range(size):
        columns[j + 1]["weight"] = vector[j] if abs(vector[j]) < LARGEST_SQUARED else 0.0
    counts["solved_at"] = events


@compiled
def _start_again(sums: Floats, columns: Array, counts: Any, width: int) -> None:
    counts["events"] = counts["solved_at"] = 0
    for j in range(width):
        column = columns[j]
        column["mean"] = column["reach"] = column["weight"] = column["known"] = 0
        for k in range(j + 1):
            sums[j, k] = 0.0


@compiled
def _fit(
    sums: Floats,
    columns: Array,
    counts: Array,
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
        events, width = counts[row]["events"], dense + counts[row]["tokens"]
        for k in range(slots.shape[1]):
            width = max(width, dense + slots[i, k] + 1)
        for j in range(width):
            gaps[j] = -columns[row, j]["mean"]
            if j < dense:
                gaps[j] = 0.0 if math.isnan(values[i, j]) else gaps[j] + clip(values[i, j], LARGEST_SQUARED)
                wild |= events >= PROOF and abs(z[i, j]) == FENCE and abs(gaps[j]) > WILD * columns[row, j]["reach"] > 0
                spoiled |= PROOF <= events < YOUTH and 0 < events * (SPOILED * sigmas[i, j]) ** 2 < sums[row, j, j]
        for k in range(slots.shape[1]):
            if slots[i, k] >= 0:
                gaps[dense + slots[i, k]] += 1.0
        lift = 0.0
        for j in range(1, width):
            lift += columns[row, j]["weight"] * gaps[j]
        limit = SCARCE_CLIP * sigmas[i, 0] if _scarce(events, dense - 1) else LARGEST_SQUARED
        predictions[i] = columns[row, 0]["mean"] + clip(lift, limit)
        if math.isnan(values[i, 0]) or wild:
            continue

        if spoiled:
            _start_again(sums[row], columns[row], counts[row], width)
            continue
        share = 1.0 / (events + 1)
        for j in range(width):
            if j < dense and not columns[row, j]["known"]:  # the first value stands in for any missing before it
                columns[row, j]["mean"], columns[row, j]["known"], gaps[j] = gaps[j], not math.isnan(values[i, j]), 0.0
            columns[row, j]["mean"] += share * gaps[j]
            columns[row, j]["reach"] = max(columns[row, j]["reach"], abs(gaps[j]))
            if columns[row, j]["wait"] and not math.isnan(values[i, j]):
                columns[row, j]["wait"] -= 1
            weighted = (1.0 - share) * gaps[j]
            for k in range(j + 1):
                sums[row, j, k] += weighted * gaps[k]
        counts[row]["events"], counts[row]["tokens"] = events + 1, width - dense
        if events + 1 - counts[row]["solved_at"] >= min(events // GROWTH, SOLVE_EVERY * width):
            _solve_row(sums[row], columns[row], counts[row], dense - 1, l2)
    return predictions
