"""The score above which an event is anomalous.

A key's threshold is the one that Gaussian data would need, or higher if its own tail is heavy. That is multiplied
by a factor learned from all keys together, which have far more evidence than any one. Keys with heavy tails are
pooled apart, so that a few wild keys do not deafen the rest.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from streamd.learn.anomaly import tail as tails
from streamd.learn.anomaly.density import cold, hot
from streamd.learn.anomaly.labels import count_label, labelled_threshold
from streamd.learn.compiled import Array, Floats

CALIBRATION = np.dtype(
    [
        ("events", np.int64),
        ("rate", np.float64),  # false incidents per event, now
        ("gaussian", np.float64),  # the threshold that Gaussian scores would need at that rate
        ("time", np.int64),
        ("recent_events", np.float64),
        ("recent_time", np.float64),
        ("from_labels", np.float64),
        ("from_feedback", np.float64),
        ("labels", np.int64),
    ]
)
_PACE_EVERY = 64
_DAY = 86_400_000


class Threshold(NamedTuple):
    calibration: Array
    """One `CALIBRATION`."""
    pools: Array
    """A `TAIL` for the keys with light tails, and one for the others."""
    labelled: Floats
    rate: float
    """The most false incidents per event."""
    budget: float
    """The most per millisecond, or 0."""
    least: float


@hot
def current(threshold: Threshold, tail: Any) -> tuple[float, float, int]:
    """A key's threshold, the part of it that is the key's own, and the key's pool."""
    shared = threshold.calibration[0]
    pool = int(tail["threshold"] > 1.25 * shared["gaussian"])
    own = max(shared["gaussian"], tail["threshold"])
    limit = own * max(1.0, threshold.pools[pool]["threshold"])
    if not math.isnan(shared["from_labels"]):
        limit = shared["from_labels"]
    return shared["from_feedback"] if shared["from_feedback"] > limit else limit, own, pool


@hot
def is_labelled(threshold: Threshold) -> bool:
    """Whether labels or feedback have chosen the threshold."""
    shared = threshold.calibration[0]
    return not (math.isnan(shared["from_labels"]) and math.isnan(shared["from_feedback"]))


@hot
def count_event(threshold: Threshold, time: int) -> None:
    shared = threshold.calibration[0]
    shared["events"] += 1
    if shared["events"] % _PACE_EVERY == 0:
        _pace(shared, time)
        set_rate(shared, threshold.rate, threshold.budget, threshold.least)


@hot
def learn_label(threshold: Threshold, score: float, real: int) -> None:
    shared = threshold.calibration[0]
    count_label(threshold.labelled, score, real, 1.0)
    shared["labels"] += 1
    if real or shared["labels"] % 64 == 0:
        shared["from_labels"] = labelled_threshold(threshold.labelled, False)


@cold
def _pace(shared: Any, time: int) -> None:
    """Measure how fast events arrive, over about a day."""
    if shared["time"] > 0:
        elapsed = max(time - shared["time"], 0)
        fade = math.exp(-elapsed / _DAY)
        shared["recent_time"] = fade * shared["recent_time"] + elapsed
        shared["recent_events"] = fade * shared["recent_events"] + _PACE_EVERY
    shared["time"] = max(shared["time"], time)


@cold
def set_rate(shared: Any, rate: float, budget: float, least: float) -> None:
    """Turn the budget into a rate per event. Events with no time spend no budget.

    A topic that was loaded in bulk seems to run at millions of events a second. The floor keeps it from being deaf,
    and costs under one false incident in a pipeline's life.
    """
    if budget and shared["recent_events"]:
        allowed = budget * shared["recent_time"] / shared["recent_events"]
        rate = min(rate, max(allowed, tails.REACH / shared["events"]))
    shared["rate"], shared["gaussian"] = rate, max(tails.gaussian_threshold(rate), least)
