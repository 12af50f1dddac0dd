"""A mixture of Gaussians per key, refitted now and then on a sample of its events."""

import math
from typing import NamedTuple

import numpy as np

from streamd.learn.anomaly.components import COMPONENTS, chi_squared, fit_components
from streamd.learn.anomaly.density import ORDINARY, WITHHELD, Density
from streamd.learn.anomaly.distance import DEPARTURE, gap, sigmas, squares_at, whiten
from streamd.learn.compiled import Floats, Ints

WARM_UP = 128
RENEWAL = 4
"""A full sample takes one event in this many, so it remembers a mode that rests for several times its size."""

_SEEN, _DUE, _HELD, _SIZE, _REFITS, _TERMS = range(6)  # the columns of `counts`
_OFFSET, _SLOPE = range(2)  # the columns of `scales`


class Mixture(Density):
    """p(x) = max over k of π_k·N(x; μ_k, Σ_k), with components from k-means on a sample of `sample` events.

    Refits come after 128 events, and then at growing intervals, up to the size of the sample.
    """

    per_row = ("sample", "counts", "means", "deviations", "whiteners", "log_peaks", "ceilings", "scales")
    saved = ("refits",)

    def __init__(self, features: int, keys: int = 1, *, sample: int = 4096) -> None:
        if sample < WARM_UP:
            raise ValueError(f"the sample must hold at least {WARM_UP} events")
        self.features, self.keys, self.warm_up, self.refits = features, keys, WARM_UP, 0
        self.sample: Floats = np.zeros((keys, sample, features))
        self.counts: Ints = np.zeros((keys, 6), np.int64)
        self.means: Floats = np.zeros((keys, COMPONENTS, features))
        self.deviations: Floats = np.zeros((keys, COMPONENTS, features))
        self.whiteners: Floats = np.zeros((keys, COMPONENTS, features, features))
        self.log_peaks: Floats = np.zeros((keys, COMPONENTS))
        self.ceilings: Floats = np.zeros((keys, COMPONENTS))
        self.scales: Floats = np.zeros((keys, 2))
        self._best: Ints = np.zeros(1, np.int64)
        arrays = (getattr(self, name) for name in self.per_row)
        self.kernels = _Components._make([*arrays, self._best, np.zeros((features + 1, features))])

    def is_ready(self, row: int) -> bool:
        return self.components(row) > 0

    def moments(self, row: int) -> tuple[Floats, Floats]:
        sample = np.ma.masked_invalid(self.sample[row, : max(self.counts[row, _HELD], 1)])
        return sample.mean(axis=0).filled(np.nan), sample.var(axis=0).filled(np.nan)

    def log_density_at(self, row: int, score: float) -> float:
        squares = squares_at(score, float(self.counts[row, _TERMS]), float(self.counts[row, _HELD]))
        return float((self.scales[row, _OFFSET] - squares) / self.scales[row, _SLOPE])

    def components(self, row: int) -> int:
        return int(self.counts[row, _SIZE])

    def correlation(self, row: int) -> Floats:
        whitener = self.whiteners[row, self._best[0]] * np.nan_to_num(self.deviations[row, self._best[0]])[:, None]
        return np.linalg.inv(whitener @ whitener.T + np.diag(whitener.diagonal() == 0))

    def refit(self, row: int) -> None:
        counts = self.counts[row]
        fit = fit_components(self.sample[row, : counts[_HELD]], int(counts[_REFITS]))
        size = counts[_SIZE] = len(fit.means)
        self.means[row, :size], self.deviations[row, :size] = fit.means, fit.deviations
        self.whiteners[row, :size], self.log_peaks[row, :size] = fit.whiteners, fit.log_peaks
        self.ceilings[row, :size] = fit.ceilings
        # Read −log p as a χ² with the same median and 90th percentile, which makes scores comparable between fits.
        counts[_TERMS] = terms = max(int(np.count_nonzero(fit.deviations[0] > 0)), 1)
        median, ninetieth = chi_squared(terms, 0), chi_squared(terms, 1.2816)
        slope = min((ninetieth - median) / max(fit.median - fit.tenth, 1e-9), 2.0)
        unseen = max(1 - (terms + 2) * size / int(counts[_HELD]), 0.92)  # new events fit a little worse than the sample
        self.scales[row] = unseen * (median + slope * fit.median), unseen * slope
        counts[_DUE] = counts[_SEEN] + min(counts[_SEEN], self.sample.shape[1])
        counts[_REFITS] += 1
        self.refits += 1


class _Components(NamedTuple):
    sample: Floats
    counts: Ints
    means: Floats
    deviations: Floats
    """0 for a constant feature; NaN for one that the sample lacks."""
    whiteners: Floats
    log_peaks: Floats
    ceilings: Floats
    scales: Floats
    best: Ints
    work: Floats

    def score_event(self, row: int, x: Floats, time: int, with_density: bool) -> tuple[float, float]:
        departures = missing = known = 0
        for j in range(len(x)):
            if not math.isnan(x[j] + self.deviations[row, 0, j]):
                known += 1
                departures += self.deviations[row, 0, j] == 0 and gap(x[j], self.means[row, 0, j]) ** 2 > 0
        if not (known and self.counts[row, _SIZE]):
            return math.nan, math.nan
        log_p = complete = -math.inf
        for c in range(self.counts[row, _SIZE]):
            squares, log_change, missing = whiten(self.whiteners[row, c], self.means[row, c], x, self.work)
            found = self.log_peaks[row, c] - 0.5 * (squares + departures * DEPARTURE)
            found -= 0.95 * max(found - self.ceilings[row, c], 0.0)
            if found + log_change > log_p:
                log_p, complete, self.best[0] = found + log_change, found, c
        terms = max(self.counts[row, _TERMS] - missing, 1)
        squares = self.scales[row, _OFFSET] - self.scales[row, _SLOPE] * complete
        return sigmas(squares, float(terms), float(self.counts[row, _HELD])), log_p

    def usual_value(self, row: int, feature: int, time: int) -> tuple[float, float]:
        if not self.counts[row, _SIZE]:
            return math.nan, math.nan
        return self.means[row, self.best[0], feature], self.deviations[row, self.best[0], feature]

    def learn_event(self, row: int, x: Floats, time: int, score: float, trust: int) -> bool:
        if trust == WITHHELD:
            return False
        counts, size = self.counts[row], self.sample.shape[1]
        counts[_SEEN] += 1
        place = counts[_HELD]
        if place < size:
            counts[_HELD] += 1
        else:  # a multiplicative hash of the count stands in for a random draw
            draw = counts[_SEEN] % 2**31 * 1_327_217_885 % 2**31
            place = draw * draw // 2**16 % (RENEWAL * size if trust == ORDINARY else size)
        if place < size:
            for j in range(len(x)):
                self.sample[row, place, j] = x[j]
        return bool(counts[_SEEN] >= max(counts[_DUE], WARM_UP))

    def relearn_key(self, row: int) -> int:
        events = max(self.counts[row, _HELD] // 16, WARM_UP // 2)
        self.counts[row, _DUE] = self.counts[row, _SEEN] + events
        return int(events)

    def clear_key(self, row: int) -> None:
        for column in range(self.counts.shape[1]):
            self.counts[row, column] = 0
