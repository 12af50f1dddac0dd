"""A record or a slow trend: the feature has left the range that it has always had.

Three ranges are kept: of the value, of its medium average, and of its hourly level. Each is judged against as it
stood a while ago, or a steady climb would widen it as fast as it went.
"""

import math
from typing import Any

import numpy as np

from streamd.compiled import Array
from streamd.learn.anomaly.forecast import QUICK, RATES, RESIDUAL, SLOW
from streamd.learn.anomaly.inline import clip, cold, hot, larger, smaller
from streamd.learn.anomaly.readings import DAY, HOUR
from streamd.learn.anomaly.signs.rests import usual_step
from streamd.state import Field

SEASONED = 2 * DAY
"""The age from which a key's range says anything of what it may do."""
VALUE, MEDIUM, HOURLY = range(3)
JUDGED, PENDING, SEEN = range(3)
"""The stages of a range: what is judged against, what soon will be, and all so far."""
LOW, HIGH = range(2)

_BEYOND = (1 / 9, 1 / 10)  # the share of its range by which a value, or the medium average, must pass it
_BEYOND_STEPS = 0.15  # and of its usual step
_FROM_MEAN = (7.0, 1.2)  # and be so many mean residuals from the long-run mean, which plain noise never goes
_MEDIUM_REACH = 5.0  # in the residual's thresholds: no value pulls the medium average further
_NEARER = 3.0  # a value so many times nearer to the slow baseline than to the medium one is back
_STRONGEST = 1.9  # a record alone is never major at once
_STILL_GOING = 48 * HOUR  # a trend's slope would cover its distance from the range in less than this
_SLOTS_AN_HOUR, _SLOPE_SLOTS = 4, 8

FIELDS: dict[str, Any] = {
    "trend": np.float64,  # its strength, as of the last slot
    "medium": np.float64,  # the forecaster's, with what is held: a job widens the range from its first run
    "ranges": Field(np.float64, shape=(3, 3, 2)),  # by kind, stage and side
    "hourly": np.float64,
    "raw_hourly": np.float64,  # the same, with what is held but no fault, such as a job
    "slope": np.float64,  # per millisecond
}


@hot
def record(state: Any, reading: Any, features: int) -> float:
    """Among more features, records fall more often, and so count for less."""
    value, medium, strength = reading["value"], state["averages"][QUICK], 0.0
    for kind in range(VALUE, MEDIUM + 1):
        level = value if kind == VALUE else medium + RATES[QUICK] * (value - medium)
        low, high = state["ranges"][kind, JUDGED, LOW], state["ranges"][kind, JUDGED, HIGH]
        if (level < low or level > high) and not (kind == MEDIUM and _is_back(reading)):
            enough = (_BEYOND[kind] * (high - low) + _BEYOND_STEPS * usual_step(state)) * math.sqrt(features)
            beyond = max(level - high, low - level)
            unlike_noise = abs(level - state["mean"]) / (_FROM_MEAN[kind] * state["sizes"][RESIDUAL])
            strength = max(strength, min(beyond / enough, unlike_noise, _STRONGEST))
    return strength


@hot
def holds(state: Any, value: float) -> bool:
    return bool(state["ranges"][VALUE, JUDGED, LOW] <= value <= state["ranges"][VALUE, JUDGED, HIGH])


@hot
def _is_back(reading: Any) -> bool:
    """Whether a fault is over, and only lingers in the medium average."""
    return bool(_NEARER * abs(reading["distances"][SLOW]) < abs(reading["distances"][QUICK]))


@cold
def begin(state: Any, value: float, afresh: bool) -> None:
    """Unless it is `afresh`, the feature has moved to a new level, and its ranges take that in."""
    for kind in range(3):
        for stage in range(3):
            ends = state["ranges"][kind, stage]
            ends[LOW], ends[HIGH] = (value, value) if afresh else (min(ends[LOW], value), max(ends[HIGH], value))
    state["medium"] = state["hourly"] = state["raw_hourly"] = value
    state["trend"] = state["slope"] = 0.0


@hot
def learn(state: Any, value: float, in_incident: bool) -> None:
    ranges = state["ranges"]
    _widen(ranges, VALUE, value)
    state["medium"] += RATES[QUICK] * clip(value - state["medium"], _MEDIUM_REACH * state["limits"][RESIDUAL])
    _widen(ranges, MEDIUM, state["medium"])
    _widen(ranges, MEDIUM, state["averages"][QUICK])
    if not in_incident:
        for side in range(2):
            ranges[VALUE, JUDGED, side] = ranges[VALUE, SEEN, side]


@hot
def age(state: Any, kind: int) -> None:
    ranges = state["ranges"]
    for side in range(2):
        ranges[kind, JUDGED, side], ranges[kind, PENDING, side] = ranges[kind, PENDING, side], ranges[kind, SEEN, side]


@cold
def end_slot(state: Any, mean: float, raw_mean: float, passed: int, seasoned: bool) -> None:
    """`passed` is the milliseconds until the key's next slot.

    A trend is anomalous once the hourly level has left its range by as much as that range is wide.
    """
    low, high = state["ranges"][HOURLY, JUDGED, LOW], state["ranges"][HOURLY, JUDGED, HIGH]
    width = high - low + max(state["sizes"][RESIDUAL], usual_step(state))
    rise = clip(mean - state["hourly"], width if seasoned else math.inf) / _SLOTS_AN_HOUR  # so a burst is no trend
    state["hourly"] += rise
    state["slope"] += (rise / passed - state["slope"]) / _SLOPE_SLOTS
    state["raw_hourly"] += (raw_mean - state["raw_hourly"]) / _SLOTS_AN_HOUR
    _widen(state["ranges"], HOURLY, state["hourly"])
    _widen(state["ranges"], HOURLY, state["raw_hourly"])
    beyond = max(min(state["hourly"], mean) - high, 0.0) + min(max(state["hourly"], mean) - low, 0.0)
    still_going = seasoned and beyond != 0 and state["slope"] * _STILL_GOING / beyond >= 1
    state["trend"] = min(abs(beyond) / width, _STRONGEST) if still_going else 0.0


@hot
def _widen(ranges: Array, kind: int, value: float) -> None:
    ranges[kind, SEEN, LOW] = smaller(ranges[kind, SEEN, LOW], value)
    ranges[kind, SEEN, HIGH] = larger(ranges[kind, SEEN, HIGH], value)
