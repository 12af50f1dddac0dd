"""Online standardisation, z = (x − μ)/σ, that no single value can spoil.

Once a column has shown its spread, each value is pulled to within `FENCE` σ before μ and σ learn it. Until then there
is no σ to trust, so its least and greatest values are held apart, and pulled to the fence of the others. σ is kept,
rather than σ², so that values of 1e-200 or 1e200 neither vanish nor overflow.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from streamd.learn.compiled import Flags, Floats, Ints, compiled
from streamd.learn.supervised.arguments import table_with_gaps

FENCE = 20.0
PROOF = 30
"""How many values show a column's spread, if they are not all the same."""
LARGEST = 1e300
LARGEST_SQUARED = 1e140
"""The most that a value counts for, in a model that sums squares."""

COUNT, MEAN, SIGMA, _INNER_MEAN, _INNER_SIGMA, _LEAST, _GREATEST = range(7)
FIELDS = 7
"""A column's moments are this many numbers, all zero at first."""


class Scaled(NamedTuple):
    z: Floats
    """(n, d): 0 where the value is missing, which is to take it for the mean."""
    mean: Floats
    """(n, d): μ before each event; empty unless asked for."""
    sigma: Floats


class Scaler:
    """Learns each column's mean and standard deviation, with divisor m. NaN is a missing value."""

    def __init__(self) -> None:
        self._moments: Floats | None = None

    def partial_fit(self, X: ArrayLike) -> Self:
        values = table_with_gaps(X, None if self._moments is None else len(self.mean))
        if self._moments is None:
            self._moments = np.zeros((1, values.shape[1], FIELDS))
        standardise(self._moments, values, np.zeros(len(values), np.int64), np.ones(len(values), np.bool_))
        return self

    def transform(self, X: ArrayLike) -> Floats:
        """z, held within ±`FENCE`, and 0 where a value is missing or its column has been constant."""
        values = table_with_gaps(X, len(self.mean))
        with np.errstate(all="ignore"):
            return np.clip(np.nan_to_num((values - self.mean) / self.sigma) * (self.sigma > 0), -FENCE, FENCE)

    @property
    def mean(self) -> Floats:
        return self._field(MEAN)

    @property
    def sigma(self) -> Floats:
        return self._field(SIGMA)

    def _field(self, field: int) -> Floats:
        if self._moments is None:
            raise ValueError("the scaler has learned nothing yet; call `partial_fit` first")
        return self._moments[0, :, field]


def standardise(
    moments: Floats, values: Floats, rows: Ints, learns: Flags, *, trace: bool = False, memory: float = math.inf
) -> Scaled:
    """Scale each event by its row of `moments`, (rows, d, FIELDS), which then learns it if `learns` says so.

    Past `memory` values, older ones fade.
    """
    traced = values.shape if trace else (0, 0)
    scaled = Scaled(np.empty(values.shape), np.empty(traced), np.empty(traced))
    _standardise(moments, values, rows, learns, memory, *scaled)
    return scaled


def pooled(moments: Floats) -> Floats:
    """The moments of all the values that several sets of moments, stacked on the first axis, have seen."""
    counts, means, sigmas = moments[..., COUNT], moments[..., MEAN], moments[..., SIGMA]
    shares = counts / np.maximum(counts.sum(0), 1)
    result = np.zeros(moments.shape[1:])
    result[..., COUNT] = counts.sum(0)
    # Measured from one of the means, so that a constant column keeps σ = 0 exactly.
    origin = np.take_along_axis(means, counts.argmax(0)[None], 0)[0]
    result[..., [MEAN, _INNER_MEAN, _LEAST, _GREATEST]] = (mean := origin + (shares * (means - origin)).sum(0))[
        ..., None
    ]
    sigma = np.hypot.reduce(np.sqrt(shares) * np.hypot(sigmas, means - mean), axis=0)
    result[..., [SIGMA, _INNER_SIGMA]] = sigma[..., None]
    return result


@compiled
def clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@compiled
def _including(count: float, mean: float, sigma: float, value: float) -> tuple[float, float]:
    """μ and σ of `count` values and one more."""
    share = 1.0 / (count + 1.0)
    return mean + (value - mean) * share, math.sqrt(count * share) * math.hypot(
        sigma, (value - mean) * math.sqrt(share)
    )


@compiled
def _standardise(
    moments: Floats, values: Floats, rows: Ints, learns: Flags, memory: float, z: Floats, means: Floats, sigmas: Floats
) -> None:
    for i in range(len(values)):
        row = rows[i]
        for j in range(values.shape[1]):
            count, mean, sigma = moments[row, j, COUNT], moments[row, j, MEAN], moments[row, j, SIGMA]
            if len(means):
                means[i, j], sigmas[i, j] = mean, sigma
            if math.isnan(values[i, j]):
                z[i, j] = 0.0
                continue
            value, inner_sigma = clip(values[i, j], LARGEST), moments[row, j, _INNER_SIGMA]

            if count >= PROOF and inner_sigma > 0:
                z[i, j] = fenced = (value - mean) / sigma
                if abs(fenced) > FENCE:
                    # The fence widens with the count, or σ would dwindle in a column whose large values are rare.
                    z[i, j] = clip(fenced, FENCE)
                    fenced = clip(fenced, max(FENCE, math.sqrt(min(count, 50 * memory)) / 5))
                share = 1.0 / (min(count, memory) + 1.0)
                mean += fenced * sigma * share
                sigma *= math.sqrt((1.0 - share) * (1.0 + fenced * fenced * share))
                sigma = min(max(sigma, abs(mean) * 1e-15, 1 / LARGEST), LARGEST)
            else:
                inner_mean, inner = moments[row, j, _INNER_MEAN], max(count - 2.0, 0.0)
                least = moments[row, j, _LEAST] if count else value
                greatest = moments[row, j, _GREATEST] if count else value
                if count >= 2:
                    middle = min(max(value, least), greatest)
                    inner_mean, inner_sigma = _including(inner, inner_mean, inner_sigma, middle)
                    inner += 1.0
                least, greatest = min(least, value), max(greatest, value)
                reach = FENCE * inner_sigma if inner >= 4 and inner_sigma > 0 else math.inf
                mean, sigma = _including(inner, inner_mean, inner_sigma, max(least, inner_mean - reach))
                mean, sigma = _including(inner + 1.0, mean, sigma, min(greatest, inner_mean + reach))
                z[i, j] = clip((value - mean) / sigma, FENCE) if sigma > 0 else 0.0
                if learns[i]:
                    moments[row, j, _INNER_MEAN], moments[row, j, _INNER_SIGMA] = inner_mean, inner_sigma
                    moments[row, j, _LEAST], moments[row, j, _GREATEST] = least, greatest
            if learns[i]:
                moments[row, j, COUNT], moments[row, j, MEAN], moments[row, j, SIGMA] = count + 1.0, mean, sigma
