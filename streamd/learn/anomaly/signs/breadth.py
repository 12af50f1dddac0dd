"""Many features a little out together, as when a whole server is in trouble.

A key's breadth is the geometric mean of two averages over its features: how far each is from its forecast, and how far
from its long-run mean. So it is high only for a change that is both sudden and large. Both are in root mean squares
that include past faults, so a feature that often misbehaves has little say.
"""

import math
from typing import Any

import numpy as np

from streamd.learn.anomaly.forecast import RESIDUAL, SIGMA
from streamd.learn.anomaly.inline import clip, cold, hot, larger, smaller
from streamd.learn.anomaly.peaks import MEDIAN, SHORTEST, is_block_over, next_usual
from streamd.learn.anomaly.signs.rests import usual_step
from streamd.state import Field

EXCUSED = 1.5
"""A regular job is anomalous only at this many times its usual breadth."""

_MEMORY, _SCATTER_MEMORY = 15_000, 2000  # in events
_FURTHEST = 100.0  # in root mean squares: no feature counts for more
_LEAST_SPREAD = 0.3  # in steps, so that one step of a count that is mostly zero is no news
_GAUSSIAN_PEAK = 1.6  # the usual peak of Gaussian features is 1 + this, over the root of their number
_MARGIN, _FEW = 1.15, 6.5  # the threshold, in usual peaks, is the first plus the second over the number of features
_FIRST_USUAL = 1.3
_YOUTH = 20  # the threshold is higher by this, over the events seen

SEAT: dict[str, Any] = {
    **dict.fromkeys(("usual", "peak", "mean", "scatter"), np.float64),  # of the breadth
    **dict.fromkeys(("samples", "peak_events", "peaks"), np.int64),  # events, those in this block, and blocks
}
FIELDS: dict[str, Any] = {
    "mean": np.float64,
    "squares": Field(np.float64, shape=2),  # the mean square of the residual, and of the distance from the mean
    "spreads": Field(np.float64, initial=math.inf, shape=2),  # their roots
    "samples": np.int64,
}


@hot
def distances(state: Any, reading: Any) -> tuple[float, float]:
    spreads = state["spreads"]
    sudden, far = abs(reading["errors"][RESIDUAL]) / spreads[0], abs(reading["value"] - state["mean"]) / spreads[1]
    return smaller(sudden, _FURTHEST), smaller(far, _FURTHEST)


@hot
def measure(seat: Any, sudden: float, far: float, features: int) -> tuple[float, float]:
    """The breadth and its strength, given the sums of so many features' `distances`."""
    if features < 2:
        return 0.0, 0.0
    breadth = SIGMA * math.sqrt(sudden * far) / features
    usual = larger(seat["usual"], 1 + _GAUSSIAN_PEAK / math.sqrt(features))
    # Features that move as one are no steadier together than alone, and the breadth's scatter shows it.
    margin = larger(_MARGIN + _FEW / features, 1 + seat["scatter"] / seat["mean"] if seat["mean"] else 0.0)
    return breadth, breadth / (usual * margin * (1 + _YOUTH / seat["count"]))


@hot
def learn(state: Any, reading: Any) -> None:
    if not state["samples"]:
        state["mean"] = reading["value"]
    state["samples"] += 1
    squares, gain = state["squares"], 1 / min(state["samples"], _MEMORY)
    apart = clip(reading["value"] - state["mean"], _FURTHEST * state["spreads"][1])
    for k in range(2):
        distance = apart if k else reading["errors"][RESIDUAL]
        squares[k] += gain * (smaller(distance * distance, _FURTHEST**2 * squares[k] or math.inf) - squares[k])
    state["mean"] += gain * apart


@cold
def set_spreads(state: Any) -> None:
    least = (_LEAST_SPREAD * usual_step(state)) ** 2 + 1e-300
    for k in range(2):
        state["spreads"][k] = math.sqrt(state["squares"][k] + least) if state["squares"][1] else math.inf


@hot
def note(seat: Any, breadth: float, every: float) -> None:
    """Learn what is usual from an event. `every` is the milliseconds between the key's."""
    if breadth:
        seat["samples"] += 1
        gain = 1 / min(seat["samples"], _SCATTER_MEMORY)
        seat["mean"] += gain * (breadth - seat["mean"])
        seat["scatter"] += gain * (abs(breadth - seat["mean"]) - seat["scatter"])
    seat["peak"], seat["peak_events"] = larger(seat["peak"], breadth), seat["peak_events"] + 1
    if is_block_over(seat["peak_events"], seat["count"], every, SHORTEST):
        seat["usual"] = next_usual(seat["usual"], seat["peak"], seat["peaks"], _FIRST_USUAL, MEDIAN)
        seat["peak"], seat["peak_events"], seat["peaks"] = 0.0, 0, seat["peaks"] + 1
