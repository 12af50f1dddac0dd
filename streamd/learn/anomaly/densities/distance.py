"""Distances from a Gaussian's mean, and their meaning in sigmas."""

import math

from streamd.compiled import Floats
from streamd.learn.anomaly.inline import cold, hot

LOG_2PI = math.log(2 * math.pi)
DEPARTURE = 1e4
"""The squared distance of any other value from a feature that has always been constant."""
LARGEST = 1e150
"""Values are held within this, so that their squares are finite."""


@hot
def gap(value: float, mean: float) -> float:
    """value − mean, taking a difference in the last few bits as the rounding that it is."""
    difference = value - mean
    return 0.0 if abs(difference) <= 1e-14 * abs(mean) else difference


@hot
def sigmas(squares: float, terms: float, evidence: float) -> float:
    """The z for which a standard normal exceeds z as rarely as a Gaussian event's squared distance exceeds `squares`.

    With a covariance estimated on `evidence` degrees of freedom, squares/terms follows F(terms, evidence). This is
    the signed root of that law's deviance, corrected for skew: within 0.1 of the exact z, far into the tail.
    Capping the evidence keeps a given distance at the same score as a key ages.
    """
    if terms <= 0:
        return 0.0
    evidence = min(evidence, max(200.0, 20 * terms))
    squares = min(max(squares, 1e-3 * terms), 1e300)
    deviance = (terms + evidence) * math.log((evidence + squares) / (evidence + terms))
    root = math.sqrt(max(deviance - terms * math.log(squares / terms), 0.0))
    skew = math.sqrt(2 / terms)
    return math.copysign(root, squares - terms) + 4 * skew / (12 + root * skew)


def squares_at(score: float, terms: float, evidence: float) -> float:
    """The inverse of `sigmas`, by bisection."""
    low, high = -10.0, 690.0
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if sigmas(math.exp(middle), terms, evidence) < score else (low, middle)
    return math.exp(low)


@hot
def whiten(whitener: Floats, mean: Floats, x: Floats, work: Floats) -> tuple[float, float, int]:
    """The squared Mahalanobis distance of `x`, given `whitener`·`whitener`ᵀ = Σ⁻¹, with a zero row for a feature
    that is left out. Also what missing features add to the log density, and their number. `work` is (d + 1, d).
    """
    size, missing = len(x), 0
    for k in range(size):
        work[0, k] = 0.0
    for j in range(size):
        difference = x[j] - mean[j]
        if math.isnan(difference):
            missing += whitener[j, j] != 0
        else:
            for k in range(size):
                work[0, k] += whitener[j, k] * difference
    log_change = _marginalise(whitener, x, work) if missing else 0.0
    squares = 0.0
    for k in range(size):
        squares += work[0, k] * work[0, k]
    return squares if squares < 1e300 else 1e300, log_change, missing


@cold
def _marginalise(whitener: Floats, x: Floats, work: Floats) -> float:
    """Project the missing features' directions out of `work[0]`, by Gram–Schmidt, which leaves the marginal law."""
    size, found, log_change = len(x), 0, 0.0
    for j in range(size):
        if math.isnan(x[j]) and whitener[j, j] != 0:
            found += 1
            for k in range(size):
                work[found, k] = whitener[j, k]
            for earlier in range(1, found):
                _project_out(work, found, earlier)
            log_change += 0.5 * (LOG_2PI - math.log(_project_out(work, 0, found)))
    return log_change


@cold
def _project_out(work: Floats, target: int, direction: int) -> float:
    along = length = 0.0
    for k in range(work.shape[1]):
        along += work[target, k] * work[direction, k]
        length += work[direction, k] * work[direction, k]
    for k in range(work.shape[1]):
        work[target, k] -= along / length * work[direction, k]
    return length
