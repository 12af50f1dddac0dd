"""The detector that a pipeline's settings ask for."""

import math

import numpy as np

from streamd.learn.anomaly import Detector, Gaussian, Mixture, Series
from streamd.learn.anomaly.densities.density import Axes, Density
from streamd.learn.anomaly.rules import RULE, TRANSFORMS
from streamd.learn.anomaly.signs.peers import Peers
from streamd.pipelines.anomaly.settings import AnomalySettings, Rate, Time
from streamd.state import Rows

KEYED_SAMPLE = 1024
"""The events that `mixture` keeps for each key, where there may be many keys."""
SMALL_KEYS_SHARE, LARGE_KEYS_SHARE = 0.002, 0.5
"""The memory that forecasters keep however many keys come, beside the keys' 1. They borrow the rest until then.

Keys are small if a million of them can fit the default memory.
"""

_DIRECTIONS = {"up": 1, "down": -1, "both": 0}


def assemble(settings: AnomalySettings, axes: Axes, peers: Peers) -> Detector:
    rate, patience, auto = settings.false_alarm_rate or Rate(), settings.adapt_after, settings.model == "auto"
    rules = [
        (_DIRECTIONS[f.direction], f.min_deviation, TRANSFORMS.get(f.transform or "", 0)) for f in settings.features
    ]
    rules += [(0, 0.0, 0)] * (axes.feature.used - len(rules))  # those of `entities`
    return Detector(
        _density(settings, axes),
        rate=rate.per_event,
        budget=rate.per_millisecond,
        epsilon=settings.epsilon,
        forecast=auto and _seats(settings, axes),
        peers=peers if auto else None,
        patience=patience.milliseconds if isinstance(patience, Time) else math.inf if patience == "never" else 0,
        patience_events=patience if isinstance(patience, int) else 0,
        rules=np.array(rules, RULE),
        labelled=bool(settings.label),
        copies=settings.pivot.hold // settings.window + 1 if settings.pivot and settings.window else 0,
    )


def _density(settings: AnomalySettings, axes: Axes) -> Density:
    if settings.model == "series":
        return Series(axes)
    if settings.model == "mixture":
        return Mixture(axes, sample=KEYED_SAMPLE) if settings.key else Mixture(axes)
    return Gaussian(axes, full=settings.full_covariance, robust=settings.robust)


def seats_share(settings: AnomalySettings) -> float:
    small = len(settings.features) <= (3 if settings.full_covariance else 10)
    return SMALL_KEYS_SHARE if small or settings.model != "auto" else LARGE_KEYS_SHARE


def _seats(settings: AnomalySettings, axes: Axes) -> Rows:
    seats = axes.store.rows("seat", share=seats_share(settings), least=0, most=2**30 if settings.key else 1)
    seats.lender = axes.key
    return seats
