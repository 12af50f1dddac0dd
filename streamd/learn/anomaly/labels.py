"""Labels choose the threshold: the one with the best F1 = 2PR/(P + R)."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from streamd.compiled import Floats
from streamd.learn.anomaly.inline import cold, hot

_CHOSEN_EVERY = 64  # labels of normal events, which are common, between choices of the threshold
BINS = 1024
"""Labelled scores are counted in bins: 0.007 wide near zero, and 0.7% wide far from it."""
EVIDENCE = 5
"""Labels of each kind that it takes to move the threshold."""
MEMORY = 1000
"""At this many labelled anomalies, all counts are halved."""

_PER_UNIT, _ZERO = 140.0, 128


def best_log_epsilon(log_p: ArrayLike, anomalous: ArrayLike) -> tuple[float, float]:
    """The log ε for which "anomalous if p < ε" has the best F1, found by an exact sweep, and that F1.

    >>> best_log_epsilon([-9.0, -7.0, -3.0, -1.0], [1, 1, 0, 0])
    (-5.0, 1.0)
    """
    surprise, real = -np.asarray(log_p, float), np.asarray(anomalous, bool)
    if surprise.ndim != 1 or surprise.shape != real.shape or not np.isfinite(surprise).all() or not real.any():
        raise ValueError("expected a finite log density and a label for each event, and at least one anomaly")
    levels, places = np.unique(surprise, return_inverse=True)
    counts = np.stack([np.bincount(places, weights) for weights in (~real, real)]).astype(float)
    below, above, f1 = _best_cut(counts)
    return -float(levels[below] + levels[above]) / 2 if below >= 0 else 1 - float(levels[above]), float(f1)


@hot
def count_label(counts: Floats, score: float, real: int) -> None:
    """Add an event to the (2, BINS) counts of normal and anomalous events by score."""
    place = min(max(int(math.asinh(score) * _PER_UNIT + _ZERO), 0), BINS - 1)
    counts[real, place] += 1


@cold
def labelled_threshold(counts: Floats) -> float:
    """The score with the best F1, or NaN without enough evidence."""
    normal = real = 0.0
    for place in range(BINS):
        normal += counts[0, place]
        real += counts[1, place]
    if real >= MEMORY:
        for place in range(BINS):
            counts[0, place] /= 2
            counts[1, place] /= 2
    if min(normal, real) < EVIDENCE:
        return math.nan
    below, above, _ = _best_cut(counts)
    edge = (below + 1 + above) / 2 if below >= 0 else above
    return math.sinh((edge - _ZERO) / _PER_UNIT)


@cold
def _best_cut(counts: Floats) -> tuple[int, int, float]:
    """The occupied places just below (or -1) and just above the best cut, and its F1."""
    real = caught = flagged = best = 0.0
    below = above = -1
    for place in range(counts.shape[1]):
        real += counts[1, place]
    for place in range(counts.shape[1] - 1, -1, -1):
        if counts[0, place] + counts[1, place]:
            caught += counts[1, place]
            flagged += counts[0, place] + counts[1, place]
            if 2 * caught / (flagged + real) > best:
                below, above, best = -1, place, 2 * caught / (flagged + real)
            elif below < 0:
                below = place
    return below, above, best


@cold
def learn_label(shared: Any, labelled: Floats, score: float, real: int, anomalous: bool) -> None:
    shared["confusion"][real, int(anomalous)] += 1
    count_label(labelled, score, real)
    shared["labels"] += 1
    if real or not shared["labels"] % _CHOSEN_EVERY:
        shared["from_labels"] = labelled_threshold(labelled)
