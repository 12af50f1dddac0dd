"""The score above which an event is anomalous.

A key's threshold is the one that Gaussian data would need, for as long as its scores look Gaussian: it is then
"plain". Otherwise it follows from the key's own tail. That is multiplied by a factor learned from all keys together,
which have far more evidence than any one. Plain keys are pooled apart, so that a few wild keys do not deafen the rest.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from streamd.learn.anomaly import tail as tails
from streamd.learn.anomaly.density import DEFAULT_RATE, cold, hot
from streamd.learn.anomaly.labels import count_label, labelled_threshold
from streamd.learn.compiled import Array, Floats

CALIBRATION = np.dtype(
    [
        ("events", np.int64),
        ("rate", np.float64),  # false incidents per event, now
        ("gaussian", np.float64),  # the threshold that Gaussian scores would need at that rate
        ("wary", np.float64),  # a higher one, while there are too few events to see a tail at that rate
        ("time", np.int64),
        ("recent_events", np.float64),
        ("recent_time", np.float64),
        ("from_labels", np.float64),
        ("from_feedback", np.float64),
        ("labels", np.int64),
    ]
)
RAISED = 2.0
"""Scores above this add to a key's strain, and are anomalous once it is strained."""
_STRAINED = 70  # in tenths of a sigma
_PACE_EVERY = 64
_HIGH, _HIGH_SHARE = 3.0, 0.00135  # a score, and the share of Gaussian events that pass it
_KEY_HORIZON = 32_768.0
_GAUSSIAN_JITTER = 2 / math.sqrt(math.pi)  # the mean distance between two standard normals
_LOOSE = 2e-3  # a model's own threshold is stricter than any rate above this
_DAY = 86_400_000


class Threshold(NamedTuple):
    calibration: Array
    """One `CALIBRATION`."""
    pools: Array
    """A `TAIL` for the plain keys, and one for the others."""
    labelled: Floats
    rate: float
    """The most false incidents per event."""
    budget: float
    """The most per millisecond, or 0."""
    least: float
    """The model's own threshold, or 0."""


@hot
def current(threshold: Threshold, key: Any) -> tuple[float, float, int]:
    """A key's threshold, the part of it that is the key's own, and the key's pool: 0 if it is plain, else 1."""
    shared, pool = threshold.calibration[0], int(not _is_plain(key))
    own = limit = shared["gaussian"]
    if not (threshold.least and shared["rate"] > _LOOSE) or key["habitual"]:
        own = limit = max(own, pool * key["tail"]["threshold"])
        pooled = threshold.pools[pool]
        if pooled["heavy"]:  # the factor is held to what the count of high scores supports, which faults barely move
            supported = math.sqrt(pooled["high"] / ((shared["rate"] if pool else _HIGH_SHARE) * pooled["events"]))
            limit *= max(1.0, min(pooled["threshold"] / shared["gaussian"], supported))
        limit = max(limit, shared["wary"])
    if not math.isnan(shared["from_labels"]):
        limit = shared["from_labels"]
    return shared["from_feedback"] if shared["from_feedback"] > limit else limit, own, pool


@hot
def _is_plain(key: Any) -> bool:
    """Whether a key's scores look like those of independent Gaussian events."""
    slack = 0.1 + 3 / math.sqrt(key["tail"]["events"] + 1)
    unlike = max(abs(key["level"]), abs(key["jitter"] - _GAUSSIAN_JITTER))
    return not (key["tail"]["heavy"] or key["habitual"] or unlike > slack)


@hot
def is_strained(key: Any, pool: int) -> bool:
    """Whether a plain key's last few scores, none anomalous alone, are together too high for chance (a CUSUM test)."""
    independent = pool == 0 and key["jitter"] > 0.75 * _GAUSSIAN_JITTER and key["tail"]["events"] > 48
    return bool(key["strain"] >= _STRAINED and independent)


@hot
def add_strain(key: Any, score: float, limit: float) -> None:
    if score > RAISED or key["strain"]:
        key["strain"] = min(max(key["strain"] + 10 * (min(score, limit, 6.0) - RAISED), 0.0), 1.5 * _STRAINED)


@hot
def learn_score(threshold: Threshold, key: Any, score: float, limit: float, own: float, pool: int) -> None:
    """Take a score as evidence of what is normal, given what `current` said."""
    shared = threshold.calibration[0]
    rate, relative = shared["rate"], min(score, 1.25 * limit) * shared["gaussian"] / own
    tails.observe(key["tail"], score, score > _HIGH >= key["previous"], _HIGH_SHARE, rate, _KEY_HORIZON)
    if not key["routine"]:
        high = score > (own if pool else _HIGH)
        tails.observe(threshold.pools[pool], relative, high, rate if pool else _HIGH_SHARE, rate, math.inf)
    step = 1 / min(key["tail"]["events"], 1000.0)
    key["level"] += step * (score - key["level"])
    key["jitter"] += step * (abs(score - key["previous"]) - key["jitter"])
    key["previous"] = score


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
    """Turn the budget into a rate per event. Events with no time get the default rate.

    A topic that was loaded in bulk seems to run at millions of events a second. The floor keeps it from being deaf,
    and costs under one false incident in a pipeline's life.
    """
    if budget and shared["recent_events"]:
        allowed = budget * shared["recent_time"] / shared["recent_events"]
        rate = min(rate, max(allowed, min(tails.REACH / shared["events"], DEFAULT_RATE)))
    elif budget and not least:
        rate = min(rate, DEFAULT_RATE)
    gaussian = tails.gaussian_threshold(rate)
    shared["rate"], shared["gaussian"] = rate, max(gaussian, least)
    shared["wary"] = min(gaussian + 0.3 * max(-math.log((shared["events"] + 64) * rate), 0.0), 5.2)
