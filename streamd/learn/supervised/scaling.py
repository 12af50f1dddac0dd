"""Online standardisation, z = (x − μ)/σ, that no single value can spoil.

Once a column has shown its spread, each value is pulled to within `FENCE` σ before μ and σ learn it. Until then there
is no σ to trust, so its least and greatest values are held apart, and pulled to the fence of the others. σ is kept,
rather than σ², so that values of 1e-200 or 1e200 neither vanish nor overflow.

μ and σ soon follow values that grow, and hardly ever values that shrink, as at a change of unit. So the steps from
value to value are watched too. When they fall at once to a fraction of their size, and stay there, μ and σ start again.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from streamd.compiled import Array, Flags, Floats, Ints, compiled, inlined

FENCE = 20.0
"""In σ: far enough to leave a heavy tail alone, and near enough that one absurd value does no lasting harm."""
WIDENING, WIDENING_MEMORIES = 5, 50
"""μ and σ learn up to √count / 5 σ out, if that is farther, or σ would dwindle in a column whose large values are rare.
The count stops at this many times `memory`."""
LEAST_INNER = 4
"""How many values, besides the least and the greatest, it takes to fence those two in."""
PROOF = 30
"""How many values show a column's spread, if they are not all the same."""
SPOILED = 100
"""A model whose own spread is this many σ took in a wild value before it could be known as such, and starts again."""
RESOLUTION = 1e-15
"""σ is at least this share of μ: any less is rounding."""
LARGEST = 1e300
"""The most that a value counts for, so that differences are finite."""
LARGEST_SQUARED = 1e140
"""The most that a value counts for, in a model that sums squares."""

STRIDE = 8
"""One value in this many is watched for shrinking, which keeps the cost out of sight."""
SHRUNK = math.log(8)
"""Steps this much below their usual size, in the logarithm, are evidence of it."""
PATIENCE = 128
"""How many watched values must bear it out. It doubles at each restart, so a column that swings soon stops."""
USUAL_STEPS = 32
"""How many steps make their usual size: few, so that a gradual fall is followed, and is no evidence."""
SUSPICION, MOST_EVIDENCE = 10.0, 20.0
"""The evidence at which a fall is suspected, and a cap on it, so that a few steps of the old size end the suspicion."""

MOMENTS: dict[str, Any] = {
    **dict.fromkeys(("count", "mean", "sigma", "inner_mean", "inner_sigma", "least", "greatest"), np.float64),
    **dict.fromkeys(("last", "quiet_mean", "quiet_sigma"), np.float64),
    **dict.fromkeys(("log_step", "evidence"), np.float32),
    **dict.fromkeys(("steps", "restarts"), np.uint8),
    "quiet": np.int32,
}
"""The fields of a column's moments, all zero at first."""


class Scaled(NamedTuple):
    z: Floats
    """(n, d): 0 where the value is missing, which is to take it for the mean."""
    mean: Floats
    """(n, d): μ before each event; empty unless asked for."""
    sigma: Floats


def blank_moments(*shape: int) -> Array:
    return np.zeros(shape, np.dtype(list(MOMENTS.items()), align=True))


def standardise(
    moments: Array,
    values: Floats,
    rows: Ints,
    learns: Flags,
    *,
    trace: bool = False,
    memory: float = math.inf,
    restarts: bool = False,
) -> Scaled:
    """Scale each event by its row of `moments`, (rows, d), which then learns it if `learns` says so.

    Past `memory` values, older ones fade. With `restarts`, a column that has shrunk starts again.
    """
    traced = values.shape if trace else (0, 0)
    scaled = Scaled(np.empty(values.shape), np.empty(traced), np.empty(traced))
    _standardise(moments, values, rows, learns, memory, restarts, *scaled)
    return scaled


def learn_table(values: Floats, moments: Array | None = None) -> Array:
    """The moments, (1, d), once they have learned every row."""
    moments = blank_moments(1, values.shape[1]) if moments is None else moments
    standardise(
        moments,
        np.require(values, requirements=["C", "W"]),
        np.zeros(len(values), np.int64),
        np.ones(len(values), np.bool_),
    )
    return moments


def scale_table(values: Floats, moments: Array) -> Floats:
    """z, held within ±`FENCE`, and 0 where a value is missing or its column has been constant."""
    with np.errstate(all="ignore"):
        z = np.nan_to_num((values - moments["mean"]) / moments["sigma"]) * (moments["sigma"] > 0)
    return np.asarray(z.clip(-FENCE, FENCE))


def pooled(moments: Array) -> Array:
    """The moments of all the values that several sets of moments, stacked on the first axis, have seen."""
    counts, means, sigmas = moments["count"], moments["mean"], moments["sigma"]
    shares = counts / np.maximum(counts.sum(0), 1)
    result = blank_moments(*moments.shape[1:])
    result["count"] = counts.sum(0)
    # Measured from one of the means, so that a constant column keeps σ = 0 exactly.
    origin = np.take_along_axis(means, counts.argmax(0)[None], 0)[0]
    mean = origin + (shares * (means - origin)).sum(0)
    result["mean"] = result["inner_mean"] = result["least"] = result["greatest"] = mean
    result["sigma"] = result["inner_sigma"] = np.hypot.reduce(np.sqrt(shares) * np.hypot(sigmas, means - mean), axis=0)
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


@inlined
def _early_moments(cell: Any, value: float, learns: bool) -> tuple[float, float]:
    """μ and σ, with this value, of a column yet to show its spread. Learns the inner values and the two ends."""
    count, inner_mean, inner_sigma = cell["count"], cell["inner_mean"], cell["inner_sigma"]
    inner = max(count - 2.0, 0.0)
    least = cell["least"] if count else value
    greatest = cell["greatest"] if count else value
    if count >= 2:
        middle = min(max(value, least), greatest)
        inner_mean, inner_sigma = _including(inner, inner_mean, inner_sigma, middle)
        inner += 1.0
    least, greatest = min(least, value), max(greatest, value)
    if learns:
        cell["inner_mean"], cell["inner_sigma"] = inner_mean, inner_sigma
        cell["least"], cell["greatest"] = least, greatest
    reach = FENCE * inner_sigma if inner >= LEAST_INNER and inner_sigma > 0 else math.inf
    mean, sigma = _including(inner, inner_mean, inner_sigma, max(least, inner_mean - reach))
    return _including(inner + 1.0, mean, sigma, min(greatest, inner_mean + reach))


@compiled
def _watch(cell: Any, value: float) -> None:
    """A CUSUM of the fall in the steps' logarithms. If it holds, the latter half of its values become the moments."""
    step, cell["last"] = min(abs(value - cell["last"]), FENCE * cell["sigma"]), value
    if step:
        fall = cell["log_step"] - math.log(step)
        if cell["steps"] == USUAL_STEPS:
            cell["evidence"] = min(max(cell["evidence"] + fall - SHRUNK, 0.0), MOST_EVIDENCE)
        if cell["evidence"] < SUSPICION:
            cell["steps"] = min(cell["steps"] + 1, USUAL_STEPS)
            cell["log_step"] -= fall / cell["steps"]
    cell["quiet"] = cell["quiet"] + 1 if cell["evidence"] >= SUSPICION else 0
    half = (PATIENCE // 2) << int(cell["restarts"])
    if cell["quiet"] <= half:
        cell["quiet_mean"] = cell["quiet_sigma"] = 0.0
        return
    mean, sigma = _including(cell["quiet"] - half - 1.0, cell["quiet_mean"], cell["quiet_sigma"], value)
    cell["quiet_mean"], cell["quiet_sigma"] = mean, sigma
    if cell["quiet"] == 2 * half:
        if 0 < sigma < cell["sigma"] / 2:
            cell["count"], cell["mean"], cell["sigma"] = STRIDE * half, mean, sigma
            cell["restarts"] += 1
        cell["steps"], cell["evidence"] = 0, 0.0


@compiled
def restarted(last: Array, rows: Ints, learns: Flags, sigmas: Floats) -> Flags:
    """Which events are the first to be learned after their column's restart: nothing else halves a settled σ."""
    found = np.zeros(len(rows), np.bool_)
    for i in range(len(rows)):
        if learns[i]:
            own = last[rows[i]]
            found[i] = own["count"] > PATIENCE * STRIDE and sigmas[i] < own["sigma"] / 2
            own["count"], own["sigma"] = own["count"] + 1, sigmas[i]
    return found


@compiled
def _standardise(
    moments: Array,
    values: Floats,
    rows: Ints,
    learns: Flags,
    memory: float,
    restarts: bool,
    z: Floats,
    means: Floats,
    sigmas: Floats,
) -> None:
    for i in range(len(values)):
        for j in range(values.shape[1]):
            cell = moments[rows[i], j]
            count, mean, sigma = cell["count"], cell["mean"], cell["sigma"]
            if len(means):
                means[i, j], sigmas[i, j] = mean, sigma
            if math.isnan(values[i, j]):
                z[i, j] = 0.0
                continue
            value = clip(values[i, j], LARGEST)

            if proven := count >= PROOF and cell["inner_sigma"] > 0:
                z[i, j] = fenced = (value - mean) / sigma
                if abs(fenced) > FENCE:
                    z[i, j] = clip(fenced, FENCE)
                    fenced = clip(fenced, max(FENCE, math.sqrt(min(count, WIDENING_MEMORIES * memory)) / WIDENING))
                    value = mean + fenced * sigma
                share = 1.0 / (min(count, memory) + 1.0)
                mean += fenced * sigma * share
                sigma *= math.sqrt((1.0 - share) * (1.0 + fenced * fenced * share))
                sigma = min(max(sigma, abs(mean) * RESOLUTION, 1 / LARGEST), LARGEST)
            else:
                mean, sigma = _early_moments(cell, value, learns[i])
                z[i, j] = clip((value - mean) / sigma, FENCE) if sigma > 0 else 0.0
            if learns[i]:
                cell["count"], cell["mean"], cell["sigma"] = count + 1.0, mean, sigma
                if restarts and proven and int(count) % STRIDE == 0:
                    _watch(cell, value)
