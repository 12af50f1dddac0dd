"""A mixture of Gaussians per key, refitted now and then on a sample of its events."""

import math
from typing import NamedTuple

import numpy as np

from streamd.compiled import Array, Floats, Ints
from streamd.learn.anomaly.densities.components import COMPONENTS, chi_squared, fit_components
from streamd.learn.anomaly.densities.density import ORDINARY, WITHHELD, Axes, Density
from streamd.learn.anomaly.densities.distance import DEPARTURE, gap, sigmas, squares_at, whiten

WARM_UP = 128
RENEWAL = 4
"""A full sample takes one event in this many, so it remembers a mode that rests for several times its size."""

_FIT = {
    **dict.fromkeys(("seen", "due", "held"), np.int64),  # events: in all, at the next refit, and in the sample
    **dict.fromkeys(("size", "refits", "terms"), np.int64),  # components, refits so far, and features that vary
    **dict.fromkeys(("offset", "slope"), np.float64),  # from a log density to a χ²
}


class Mixture(Density):
    """p(x) = max over k of π_k·N(x; μ_k, Σ_k), with components from k-means on a sample of `sample` events.

    Refits come after 128 events, and then at growing intervals, up to the size of the sample.
    """

    def __init__(self, features: int | Axes, keys: int = 1, *, sample: int = 4096) -> None:
        if sample < WARM_UP:
            raise ValueError(f"the sample must hold at least {WARM_UP} events")
        super().__init__(features, keys)
        (store, key, feature), self.warm_up, self.refits = self.axes, WARM_UP, 0
        store.attributes(self, refits=int)
        self.sample = store.array("sample", key, sample, feature)
        self.fits = store.table("fits", key, **_FIT)
        self.means = store.array("means", key, COMPONENTS, feature)
        self.deviations = store.array("deviations", key, COMPONENTS, feature)
        self.whiteners = store.array("whiteners", key, COMPONENTS, feature, feature)
        self.log_peaks = store.array("log_peaks", key, COMPONENTS)
        self.ceilings = store.array("ceilings", key, COMPONENTS)
        self._best: Ints = np.zeros(1, np.int64)
        components = self.means, self.deviations, self.whiteners, self.log_peaks, self.ceilings
        work = np.zeros((self.features + 1, self.features))
        self.kernels = _Components(self.sample, self.fits, *components, self._best, work)
        store.on_restore(self._follow_features)

    def is_ready(self, row: int) -> bool:
        return self.components(row) > 0

    def moments(self, row: int) -> tuple[Floats, Floats]:
        sample = np.ma.masked_invalid(self.sample[row, : max(self.fits[row]["held"], 1)])
        return sample.mean(axis=0).filled(np.nan), sample.var(axis=0).filled(np.nan)

    def log_density_at(self, row: int, score: float) -> float:
        squares = squares_at(score, float(self.fits[row]["terms"]), float(self.fits[row]["held"]))
        return float((self.fits[row]["offset"] - squares) / self.fits[row]["slope"])

    def components(self, row: int) -> int:
        return int(self.fits[row]["size"])

    def correlation(self, row: int) -> Floats:
        whitener = self.whiteners[row, self._best[0]] * np.nan_to_num(self.deviations[row, self._best[0]])[:, None]
        return np.linalg.inv(whitener @ whitener.T + np.diag(whitener.diagonal() == 0))

    def refit(self, row: int) -> None:
        fit = self.fits[row]
        found = fit_components(self.sample[row, : fit["held"]], int(fit["refits"]))
        size = fit["size"] = len(found.means)
        self.means[row, :size], self.deviations[row, :size] = found.means, found.deviations
        self.whiteners[row, :size], self.log_peaks[row, :size] = found.whiteners, found.log_peaks
        self.ceilings[row, :size] = found.ceilings
        # Read −log p as a χ² with the same median and 90th percentile, which makes scores comparable between fits.
        fit["terms"] = terms = max(int(np.count_nonzero(found.deviations[0] > 0)), 1)
        median, ninetieth = chi_squared(terms, 0), chi_squared(terms, 1.2816)
        slope = min((ninetieth - median) / max(found.median - found.tenth, 1e-9), 2.0)
        unseen = max(1 - (terms + 2) * size / int(fit["held"]), 0.92)  # new events fit a little worse than the sample
        fit["offset"], fit["slope"] = unseen * (median + slope * found.median), unseen * slope
        fit["due"] = fit["seen"] + min(fit["seen"], self.sample.shape[1])
        fit["refits"] += 1
        self.refits += 1

    def _follow_features(self) -> None:
        """Components hold for no other features. Each key's are fitted again, from its sample, at its next event."""
        if self.axes.changed:
            used = self.axes.key.used
            self.sample[:used, :, self.axes.feature.added] = math.nan
            self.fits["size"][:used] = self.fits["due"][:used] = 0


class _Components(NamedTuple):
    sample: Floats
    fits: Array
    means: Floats
    deviations: Floats
    """0 for a constant feature; NaN for one that the sample lacks."""
    whiteners: Floats
    log_peaks: Floats
    ceilings: Floats
    best: Ints
    work: Floats

    def score_event(self, row: int, x: Floats, time: int, with_density: bool) -> tuple[float, float]:
        departures = missing = known = 0
        for j in range(len(x)):
            if not math.isnan(x[j] + self.deviations[row, 0, j]):
                known += 1
                departures += self.deviations[row, 0, j] == 0 and gap(x[j], self.means[row, 0, j]) ** 2 > 0
        if not (known and self.fits[row]["size"]):
            return math.nan, math.nan
        log_p = complete = -math.inf
        for c in range(self.fits[row]["size"]):
            squares, log_change, missing = whiten(self.whiteners[row, c], self.means[row, c], x, self.work)
            found = self.log_peaks[row, c] - 0.5 * (squares + departures * DEPARTURE)
            found -= 0.95 * max(found - self.ceilings[row, c], 0.0)
            if found + log_change > log_p:
                log_p, complete, self.best[0] = found + log_change, found, c
        terms = max(self.fits[row]["terms"] - missing, 1)
        squares = self.fits[row]["offset"] - self.fits[row]["slope"] * complete
        return sigmas(squares, float(terms), float(self.fits[row]["held"])), log_p

    def usual_value(self, row: int, feature: int, time: int) -> tuple[float, float]:
        if not self.fits[row]["size"]:
            return math.nan, math.nan
        return self.means[row, self.best[0], feature], self.deviations[row, self.best[0], feature]

    def unexplained(self, row: int, feature: int) -> tuple[float, float]:
        return 0.0, math.inf

    def learn_event(self, row: int, x: Floats, time: int, score: float, trust: int) -> bool:
        if trust == WITHHELD:
            return False
        fit, size = self.fits[row], self.sample.shape[1]
        fit["seen"] += 1
        place = fit["held"]
        if place < size:
            fit["held"] += 1
        else:  # a multiplicative hash of the count stands in for a random draw
            draw = fit["seen"] % 2**31 * 1_327_217_885 % 2**31
            place = draw * draw // 2**16 % (RENEWAL * size if trust == ORDINARY else size)
        if place < size:
            for j in range(len(x)):
                self.sample[row, place, j] = x[j]
        return bool(fit["seen"] >= max(fit["due"], WARM_UP))

    def relearn_feature(self, row: int, feature: int, shift: float) -> int:
        events = max(self.fits[row]["held"] // 16, WARM_UP // 2)
        self.fits[row]["due"] = self.fits[row]["seen"] + events
        return int(events)
