"""A broken correlation: a feature is far from what the others imply, now or of late.

The key's Gaussian gives that distance, in deviations. Real features keep to their correlations only loosely, so the
threshold is a multiple of the largest distance that any of the key's has had in recent memory.
"""

import math
from typing import Any

import numpy as np

from streamd.learn.anomaly.forecast import RESIDUAL, SLOW
from streamd.learn.anomaly.inline import clip, cold, hot, larger, smaller
from streamd.state import Field

NOW, OF_LATE = range(2)

_TIGHT = 0.7  # of the mean error: a looser correlation says less than the forecasts do
_OF_SLOW = 0.45  # the slow error counts at this share, for a residual shrinks as readings come faster
_RATE = 0.15  # at which the distance is averaged
_SLACK_RATE, _SETTLING_RATE = 0.005, 0.1
_GAUSSIAN_PEAKS = (3.0, 0.8)  # about the largest of a Gaussian's distances in a block, and of their average
_MARGIN = 1.8
_MOST_RISE, _FADE = 3.0, 0.97  # of a record, at each block

SEAT: dict[str, Any] = {
    "strain_peaks": Field(np.float64, shape=2),  # in this block
    "strain_records": Field(np.float64, shape=2),  # 0 until a block has shown one
}
FIELDS: dict[str, Any] = {
    "slack": np.float64,  # the distance that has become usual
    "strain": np.float64,  # the average of any further one
}


@hot
def is_tight(state: Any, reading: Any) -> bool:
    return bool(
        reading["implied_deviation"] < _TIGHT * larger(state["sizes"][RESIDUAL], _OF_SLOW * state["sizes"][SLOW])
    )


@hot
def strength(seat: Any, state: Any, reading: Any) -> float:
    records, distance = seat["strain_records"], reading["unexplained"] - state["slack"]
    lasting = smaller(abs(_next_strain(seat, state, distance)), 2 * abs(distance))  # it is over once the value is back
    return float(larger(abs(distance) / records[NOW], lasting / records[OF_LATE]) / _MARGIN) if records[NOW] else 0.0


@hot
def _next_strain(seat: Any, state: Any, distance: float) -> float:
    """Clipped, one wild value cannot pass for a run of them."""
    reach = 2 * _MARGIN * seat["strain_records"][OF_LATE] or math.inf
    return float(state["strain"] + _RATE * (clip(distance, reach) - state["strain"]))


@hot
def learn(seat: Any, state: Any, reading: Any, in_incident: bool) -> None:
    distance, peaks = reading["unexplained"] - state["slack"], seat["strain_peaks"]
    state["strain"] = _next_strain(seat, state, distance)
    peaks[NOW], peaks[OF_LATE] = larger(peaks[NOW], abs(distance)), larger(peaks[OF_LATE], abs(state["strain"]))
    if not in_incident:
        state["slack"] += _SLACK_RATE * distance


@cold
def pause(state: Any, reading: Any, settling: bool) -> None:
    """Another fault has upset the key. If that is `settling` as its new normal, the slack takes up what has moved."""
    state["strain"] = 0.0
    if settling:
        state["slack"] += _SETTLING_RATE * (reading["unexplained"] - state["slack"])


@cold
def end_block(seat: Any) -> None:
    records, peaks = seat["strain_records"], seat["strain_peaks"]
    for k in range(2):
        if peaks[k]:
            records[k] = max(_FADE * records[k], min(peaks[k], _MOST_RISE * records[k] or math.inf), _GAUSSIAN_PEAKS[k])
        peaks[k] = 0.0
