"""Step one: what each feature of an established key should be now, and how far it is from that.

A forecaster keeps quick, medium and slow averages of the feature and of its rhythm. From them come three errors: the
residual of a one-step forecast, and the averaged distance from the medium and from the slow baseline, each carried
along by the rhythm. Nothing here changes a forecaster.
"""

import math
from typing import Any

import numpy as np

from streamd.learn.anomaly import regression
from streamd.learn.anomaly.inline import clip, hot, larger, smaller
from streamd.learn.anomaly.rhythm import Outlook
from streamd.state import Field

GLIMPSE, READY = 8, 48
"""Events after which a forecast is better than none, and after which it is believed."""
RATES = (0.3, 0.05, 0.005)
"""Of the three averages. Each is a plain mean until it has seen enough events."""
RESIDUAL, QUICK, SLOW = range(3)
"""The errors."""
LARGEST = 1e30
"""Profiles are single precision."""
SIGMA = math.sqrt(math.pi / 2)
"""A Gaussian's deviation, over its mean distance from zero."""

_ERROR_RATES = (1.0, 0.5, 0.15)
_REACH = 1.5  # in thresholds: the most that one value can pull an averaged error by
_EDGE = 4.0  # in mean residuals: a larger rise from one slot to the next is an edge, which the rhythm cannot time
_CLIFF = 8.0  # and at one this large, the residual says nothing of the rest of the day
_VARIES = 0.25  # of a corner's sharpness, so that a job of one slot may be half as large again

FIELDS: dict[str, Any] = {
    "count": np.int64,  # events learned since it last began
    "lags": Field(np.float64, shape=3),
    "averages": Field(np.float64, shape=3),
    "season": np.float64,  # the rhythm at the last event
    "seasons": Field(np.float64, shape=3),  # and its averages
    "bias": np.float64,  # what makes the rhythm go on with no jump once it is known
    **regression.WEIGHTS,
    "errors": Field(np.float64, shape=3),
    "outlook": Field(np.float64, initial=math.nan, shape=3),  # of the slot that the key is in
    "rhythmic": np.bool_,  # the rhythm was known at the last event
    "trusted": np.bool_,  # and has been seen often enough to accuse a value
}


@hot
def forecast(state: Any, outlook: Outlook, phase: float, value: float, reading: Any) -> None:
    """Fill in the reading's expectation and errors. `phase` is how much of the slot has passed, from 0 to 1."""
    averages, seasons = state["averages"], state["seasons"]
    level, rise = outlook[0], outlook[1] if phase < 0.5 else outlook[2]
    known = level + (phase - 0.5) * rise
    season = known + state["bias"] if state["rhythmic"] and not math.isnan(known) else state["season"]
    predicted = regression.predict(state, season)
    reading["errors"][RESIDUAL] = value - predicted

    edge = abs(rise) if abs(rise) > _EDGE * state["sizes"][RESIDUAL] else 0.0
    corner = abs(outlook[2] - outlook[1]) > _CLIFF * state["sizes"][RESIDUAL]
    for k in range(QUICK, SLOW + 1):
        whole = distance = value - (averages[k] + season - seasons[k])
        if edge or not state["trusted"]:
            distance = _benefit_of_the_doubt(distance, value - averages[k], edge)
        if corner:
            distance = _nearer(distance, _beyond_neighbours(whole + known - level, outlook))
        reading["distances"][k], reading["passing"][k] = distance, whole - distance if edge or corner else 0.0
        # One wild value is the residual's business. Clipped, it cannot pass for a run of them.
        last = state["errors"][k]
        reading["errors"][k] = last + _ERROR_RATES[k] * clip(distance - last, _REACH * state["limits"][k] + abs(last))

    reading["cliff"] = edge > _CLIFF * state["sizes"][RESIDUAL]
    reading["value"], reading["season"], reading["known"] = value, season, known
    reading["level"], reading["baseline"] = value - season, averages[SLOW] - seasons[SLOW]
    reading["expected"], reading["deviation"] = predicted, state["deviation"]


@hot
def _benefit_of_the_doubt(distance: float, without_rhythm: float, edge: float) -> float:
    """A rhythm that is new, or at an edge, may excuse a value and not accuse it."""
    nearer = _nearer(distance, without_rhythm)
    return nearer - clip(nearer, edge / 2)


@hot
def _beyond_neighbours(distance: float, outlook: Outlook) -> float:
    """A job may start or end a slot early or late. `distance` is from the slot's own level."""
    low, high = smaller(smaller(-outlook[1], outlook[2]), 0.0), larger(larger(-outlook[1], outlook[2]), 0.0)
    varies = _VARIES * abs(outlook[2] - outlook[1])
    return distance - smaller(larger(distance, low - varies), high + varies)


@hot
def _nearer(one: float, other: float) -> float:
    return other if abs(other) < abs(one) else one


@hot
def advance(state: Any, value: float, reading: Any) -> None:
    """Move the averages on by one value. It belongs to step four."""
    lags, season, plain = state["lags"], reading["season"], 1 / state["count"]
    lags[0], lags[1], lags[2] = value, lags[0], lags[1]
    for k in range(3):
        rate = plain if plain > RATES[k] else RATES[k]
        state["averages"][k] += rate * (value - state["averages"][k])
        passing = 0.0 if reading["held"] else reading["passing"][k]  # in both averages, it moves no baseline
        state["seasons"][k] += rate * (season + passing - state["seasons"][k])
    state["season"], state["rhythmic"] = season, not math.isnan(reading["known"])
    if state["rhythmic"]:
        state["bias"] = season - reading["known"]
