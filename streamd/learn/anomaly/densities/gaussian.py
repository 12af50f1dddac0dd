"""A Gaussian per key, updated by each event."""

import math
from typing import NamedTuple

import numpy as np

from streamd.compiled import Array, Floats, prefetch, uncounted
from streamd.learn.anomaly.densities.density import ORDINARY, WITHHELD, Axes, Density, Habits
from streamd.learn.anomaly.densities.distance import DEPARTURE, LOG_2PI, gap, sigmas, squares_at, whiten
from streamd.learn.anomaly.inline import cold, hot

LEAST_SHRINKAGE, MOST_SHRINKAGE = 0.004, 0.1
"""A robust model pulls correlations towards zero, and more so the more events its Gaussian fails to explain."""
UNUSUAL = 2.5
"""Past this score, a robust, full model gives an event less weight."""
LEAST_WEIGHT = 0.1
"""Without a floor, the variance of a spiky feature would shrink for ever."""
FURTHEST = 30.0
"""A robust model learns no value as further from the mean than this many standard deviations."""
NARROWED = 3.0
"""The other features imply something of one if they narrow its variance this many times."""

_READY, _VARIED, _RESTARTED = 1, 2, 4  # the bits of `marks`
_FIT = {
    "log_peak": np.float64,
    "stale": np.float32,  # events until the whitener is refreshed
    "scale": np.float32,  # with `terms` and `evidence`, the F law that the squared distance follows
    "terms": np.float32,
    "evidence": np.float32,
    "used": np.float32,  # features that vary
    "odd": np.float32,  # the share of recent events that were unusual
}


class Gaussian(Density):
    """p(x) = N(x; μ, Σ), where μ and Σ are the mean and covariance, with divisor m, of a key's events.

    With `full=False`, Σ is diagonal. With `robust=False`, that is all. Otherwise old events fade once there are
    `horizon` of them, and those of an incident are left out. A full Σ also gives unusual ones less weight, and
    shrinks its correlations.
    """

    def __init__(
        self, features: int | Axes, keys: int = 1, *, full: bool = True, robust: bool = True, horizon: int = 5000
    ) -> None:
        super().__init__(features, keys)
        (store, key, feature), self.full = self.axes, full
        self.habits, self.warm_up = Habits(withholds=robust), min(48 + 2 * self.features, 128)
        self.means, self.variances = store.array("means", key, feature), store.array("variances", key, feature)
        self.weights = store.array("weights", key, feature, dtype=np.float32 if robust else np.float64)
        self.marks = store.array("marks", key, feature, dtype=np.uint8)
        fading = float(horizon) if robust else math.inf
        self.kernels = marginals = _Diagonal(
            self.means, self.variances, self.weights, self.marks, self.warm_up, fading, robust
        )
        if full:
            self.products = store.array("products", key, feature, feature)
            self.fits = store.table("fits", key, **_FIT)
            whiteners, work = store.array("whiteners", key, feature, feature), (2 * self.features + 1, self.features)
            self.kernels = _Full(marginals, self.products, whiteners, self.fits, np.zeros(work))
            store.on_restore(self._follow_features)

    def is_ready(self, row: int) -> bool:
        return bool((self.marks[row] & _READY).any())

    def moments(self, row: int) -> tuple[Floats, Floats]:
        mean, variance = np.where(self.weights[row] > 0, (self.means[row], self.variances[row]), np.nan)
        return mean, variance

    def log_density_at(self, row: int, score: float) -> float:
        if self.full:
            log_peak, scale, terms, evidence = self.fits[["log_peak", "scale", "terms", "evidence"]][row].item()
        else:
            used = (self.marks[row] & _READY > 0) & (self.variances[row] > 0)
            log_peak = -0.5 * float(np.sum(LOG_2PI + np.log(self.variances[row, used])))
            terms = float(used.sum())
            scale, evidence = _uncertainty(float(self.weights[row, used].min(initial=1e9)), terms)
        return float(log_peak - 0.5 * (squares_at(score, terms, evidence) / scale if terms else 1.0))

    def correlation(self, row: int) -> Floats | None:
        if not self.full:
            return None
        deviation = np.sqrt(self.variances[row])
        below = np.tril(self.products[row], -1) / np.where(deviation > 0, deviation, np.inf)
        below /= np.where(deviation > 0, deviation, np.inf)[:, None]
        return np.asarray(below + below.T + np.eye(self.features))

    def absorb(self, rows: Array, other: "Gaussian", their_rows: Array) -> None:
        """Add the events behind `other`'s rows to these rows, as if one model had seen them all."""
        mine, theirs = self.weights[rows].astype(float), other.weights[their_rows].astype(float)
        share = theirs / np.maximum(mine + theirs, 1e-300)
        mean, variance = self.means[rows], self.variances[rows]
        their_mean, their_variance = other.means[their_rows], other.variances[their_rows]
        apart = their_mean - mean
        self.means[rows] = mean + share * apart
        self.variances[rows] = (1 - share) * (variance + share * apart**2) + share * their_variance
        self.weights[rows] = mine + theirs
        self.marks[rows] |= other.marks[their_rows] | (mine + theirs >= self.warm_up)
        if isinstance(self.kernels, _Full):
            share = np.maximum(share[:, :, None], share[:, None, :])
            between = np.tril(apart[:, :, None] * apart[:, None, :], -1)
            self.products[rows] = (1 - share) * (self.products[rows] + share * between)
            self.products[rows] += share * other.products[their_rows]
            _factorise_rows(self.kernels, rows)

    def _follow_features(self) -> None:
        """Covariances must lie below the diagonal in the new order, and a whitener holds for no other features."""
        if self.axes.changed and isinstance(self.kernels, _Full):
            products = self.products[: self.axes.key.used]
            products[:] = np.tril(products + products.swapaxes(1, 2), -1)
            _factorise_rows(self.kernels, np.arange(len(products)))


class _Diagonal(NamedTuple):
    means: Floats
    variances: Floats
    weights: Array
    """Per feature, because one may be missing, or begin late."""
    marks: Array
    warm_up: int
    horizon: float
    robust: bool

    def score_event(self, row: int, x: Floats, time: int, with_density: bool) -> tuple[float, float]:
        squares, terms, log_peak, events, ready = 0.0, 0, 0.0, math.inf, False
        for j in range(len(x)):
            if self.marks[row, j] & _READY and not math.isnan(x[j]):
                ready = True
                events = min(events, self.weights[row, j])
                difference, variance = gap(x[j], self.means[row, j]), self.variances[row, j]
                if variance > 0:
                    squares += difference * difference / variance
                    terms += 1
                    if with_density:
                        log_peak -= 0.5 * (LOG_2PI + math.log(variance))
                elif difference * difference > 0:
                    squares += DEPARTURE
                    terms += 1
        if not ready:
            return math.nan, math.nan
        scale, evidence = _uncertainty(events, float(terms))
        return sigmas(squares * scale, float(terms), evidence), log_peak - 0.5 * min(squares, 1e300)

    def usual_value(self, row: int, feature: int, time: int) -> tuple[float, float]:
        if not self.marks[row, feature] & _READY:
            return math.nan, math.nan
        return self.means[row, feature], math.sqrt(self.variances[row, feature])

    def unexplained(self, row: int, feature: int) -> tuple[float, float]:
        return 0.0, math.inf

    def learn_event(self, row: int, x: Floats, time: int, score: float, trust: int) -> bool:
        if trust != WITHHELD or not self.robust:
            for j in range(len(x)):
                _update(self, row, j, x[j], 1.0)
        return False

    def relearn_feature(self, row: int, feature: int, shift: float) -> int:
        if not self.robust:
            return 0
        if math.isfinite(shift):  # which keeps its correlations
            self.means[row, feature] += shift
        else:
            self.weights[row, feature] = 0
            self.marks[row, feature] &= _READY
        return self.warm_up


@hot
def _uncertainty(events: float, terms: float) -> tuple[float, float]:
    """The scale and the evidence that make a sum of squared t statistics look like an F statistic."""
    events = max(events, 4.0)
    evidence = events * (terms + 2) / 3
    return (events - 3) * evidence / ((events + 1) * max(evidence - 2, 1.0)), evidence


@hot
def _weight(robust: bool, score: float, trust: int) -> float:
    if robust and trust == WITHHELD:
        return 0.0
    if robust and trust == ORDINARY and score > UNUSUAL:
        return max((UNUSUAL / score) ** 4, LEAST_WEIGHT)
    return 1.0


@hot
def _update(model: _Diagonal, row: int, j: int, value: float, weight: float) -> tuple[float, float]:
    """Welford's update of one feature. Gives the value's distance from the old mean, and the step taken."""
    if math.isnan(value):
        return 0.0, 0.0
    events, variance = float(model.weights[row, j]), model.variances[row, j]
    difference = gap(value, model.means[row, j])
    if events < model.warm_up:
        weight = 1.0
        difference, events, model.marks[row, j] = _vet(
            difference, variance, events, model.marks[row, j], model.warm_up, model.robust
        )
        if events == 0:
            model.means[row, j], difference = value, 0.0
    elif model.robust and difference * difference > FURTHEST**2 * variance > 0:
        difference = math.copysign(FURTHEST * math.sqrt(variance), difference)
    step = weight / (events + weight)
    model.weights[row, j] = min(events + weight, model.horizon)
    model.means[row, j] += step * difference
    model.variances[row, j] = (1 - step) * (variance + step * difference * difference)
    return difference, step


@cold
def _vet(
    difference: float, variance: float, events: float, marks: int, warm_up: int, robust: bool
) -> tuple[float, float, int]:
    """Keep an absurd value out of a warm-up, when there is no threshold to stop it.

    In the second half it is clipped. In the first half it leaves a variance that no later value comes near, and the
    feature starts again, once.
    """
    if robust and variance > 0 and 2 * events >= warm_up:
        deviation = math.sqrt(variance)
        if abs(difference) > 0.5 * deviation:
            marks |= _VARIED
        difference = min(max(difference, -8 * deviation), 8 * deviation)
    if events + 1 >= warm_up:
        if robust and variance + difference * difference > 0 and not marks & (_VARIED | _RESTARTED):
            return difference, 0.0, marks | _RESTARTED
        marks |= _READY
    return difference, events, marks


class _Full(NamedTuple):
    marginals: _Diagonal
    products: Floats
    """Covariances, below the diagonal. On it, the diagonal of Σ⁻¹ as the whitener has it."""
    whiteners: Floats
    fits: Array
    work: Floats

    def score_event(self, row: int, x: Floats, time: int, with_density: bool) -> tuple[float, float]:
        means, variances, marks = self.marginals.means, self.marginals.variances, self.marginals.marks
        departures, ready = 0, False
        for j in range(len(x)):
            prefetch(self.products[row, j], 0)  # which learning will need
            if marks[row, j] & _READY and not math.isnan(x[j]):
                ready = True
                if self.whiteners[row, j, j] == 0 and variances[row, j] == 0:
                    departures += gap(x[j], means[row, j]) ** 2 > 0
        if not ready:
            return math.nan, math.nan
        squares, log_change, missing = whiten(self.whiteners[row], means[row], x, self.work)
        squares += departures * DEPARTURE
        terms = float(self.fits[row]["terms"])
        if missing:
            terms *= 1 - missing / self.fits[row]["used"]
        score = sigmas(squares * self.fits[row]["scale"], terms + departures, float(self.fits[row]["evidence"]))
        return score, self.fits[row]["log_peak"] + log_change - 0.5 * squares

    def usual_value(self, row: int, feature: int, time: int) -> tuple[float, float]:
        return self.marginals.usual_value(row, feature, time)

    def unexplained(self, row: int, feature: int) -> tuple[float, float]:
        along, precision = 0.0, self.products[row, feature, feature]
        if not precision * self.marginals.variances[row, feature] > NARROWED:
            return 0.0, math.inf
        for k in range(feature, len(self.work[0])):  # `score_event` left the whitened event there
            along += self.whiteners[row, feature, k] * self.work[0, k]
        deviation = 1 / math.sqrt(precision)
        return along * deviation, deviation

    def learn_event(self, row: int, x: Floats, time: int, score: float, trust: int) -> bool:
        marginals, size = self.marginals, len(x)
        weight = _weight(marginals.robust, score, trust)
        if weight == 0:
            return False
        changed = False
        for j in range(size):
            difference, step = _update(marginals, row, j, x[j], weight)
            self.work[0, j], self.work[1, j] = difference, step
            if step:
                for k in range(j):
                    both = max(step, self.work[1, k]) if self.work[1, k] else 0.0
                    self.products[row, j, k] = (1 - both) * (
                        self.products[row, j, k] + both * difference * self.work[0, k]
                    )
                if marginals.marks[row, j] & _READY:
                    began = self.whiteners[row, j, j] == 0 and marginals.variances[row, j] > 0
                    changed |= began or self.fits[row]["stale"] <= 0 or step == 1
        self.fits[row]["stale"] -= 1
        self.fits[row]["odd"] += ((weight < 1) - self.fits[row]["odd"]) / 500
        if changed:
            _factorise(self, row)
        return False

    def relearn_feature(self, row: int, feature: int, shift: float) -> int:
        return self.marginals.relearn_feature(row, feature, shift)


@cold
def _factorise(model: _Full, row: int) -> None:
    """Refresh a key's whitener. It takes O(d³), so a robust model does it once in many events."""
    marginals, whitener, work = model.marginals, model.whiteners[row], model.work
    size, used, events = len(whitener), 0, 1e18
    inverse_deviation = work[2 * size]
    for j in range(size):
        inverse_deviation[j] = 0.0
        if marginals.marks[row, j] & _READY:
            events = min(events, max(marginals.weights[row, j], 2.0))
            if marginals.variances[row, j] > 0:
                inverse_deviation[j] = 1 / math.sqrt(marginals.variances[row, j])
                used += 1
    shrinkage = min(max(3 * (model.fits[row]["odd"] - 0.025), LEAST_SHRINKAGE), MOST_SHRINKAGE)
    shrinkage = min(max(shrinkage, (used / events) ** 2), 1.0) if marginals.robust else 1e-12
    while not _invert_root(model.products[row], inverse_deviation, shrinkage, work, whitener):
        shrinkage = min(4 * shrinkage, 1.0)  # missing values can leave correlations that contradict one another

    # Under shrinkage the distance is a weighted sum of squares: match its mean and variance (Satterthwaite).
    total = total_squares = log_peak = 0.0
    for j in range(size):
        if inverse_deviation[j]:
            for other in range(j + 1):
                precision = 0.0
                for k in range(j, size):
                    precision += whitener[j, k] * whitener[other, k]
                term = ((other == j) - min(shrinkage, 0.99) * precision) / (1 - min(shrinkage, 0.99))
                total += term if other == j else 0.0
                total_squares += term * term * (1 if other == j else 2)
    for j in range(size):
        model.products[row, j, j] = 0.0
        for k in range(j, size):
            whitener[j, k] *= inverse_deviation[j]
            model.products[row, j, j] += whitener[j, k] ** 2
        if inverse_deviation[j]:
            log_peak += math.log(whitener[j, j]) - 0.5 * LOG_2PI
    scale = total / total_squares if used else 1.0
    evidence = max(events - total * (1 - shrinkage), 1.0)
    fit = model.fits[row]
    fit["stale"] = min(events // 8, 8 * size + 32) if marginals.robust else 0
    fit["log_peak"], fit["terms"], fit["used"] = log_peak, total * scale, used
    fit["scale"], fit["evidence"] = scale * evidence / (events + 1), evidence


@cold
def _invert_root(products: Floats, inverse_deviation: Floats, shrinkage: float, root: Floats, inverse: Floats) -> bool:
    """Cholesky's factor of the shrunk correlations, inverted and transposed; false if there is none."""
    size = len(products)
    for j in range(size):
        for k in range(j + 1):
            rest = 1.0
            if k < j:
                rest = products[j, k] * inverse_deviation[j] * inverse_deviation[k] * (1 - shrinkage)
            for earlier in range(k):
                rest -= root[j, earlier] * root[k, earlier]
            if k == j and shrinkage < 1 and not rest > max(0.5 * shrinkage, 1e-10):
                return False
            root[j, k] = 1 / math.sqrt(rest) if k == j else rest * root[k, k]
    for j in range(size):
        for k in range(size):
            rest = 1.0 if k == j else 0.0
            for earlier in range(j, k):
                rest -= root[k, earlier] * inverse[j, earlier]
            inverse[j, k] = rest * root[k, k]
    return True


@uncounted
def _factorise_rows(model: _Full, rows: Array) -> None:
    for row in rows:
        _factorise(model, row)
