"""The one-step forecast: the quick average, corrected by recursive least squares."""

import math
from typing import Any

import numpy as np

from streamd.learn.anomaly.inline import clip, cold, hot
from streamd.state import Field

INPUTS = 8
WEIGHTS: dict[str, Any] = {"weights": Field(np.float64, shape=INPUTS)}
UNCERTAINTY: dict[str, Any] = {"uncertainty": Field(np.float64, shape=(INPUTS, INPUTS))}

_PRIOR, _DRIFT = 0.1, 1e-7  # a weight's variance at first, and what each update adds to it
_HUBER = 3.0  # in units of the noise: a larger residual moves the weights less
_LARGEST_INPUT = 1e4  # in the same


@hot
def _inputs(state: Any, season: float) -> tuple[float, ...]:
    """Differences alone, so that the forecast does not depend on where zero is."""
    lags, averages, seasons = state["lags"], state["averages"], state["seasons"]
    quick = averages[0]
    of_values = lags[0] - quick, lags[1] - quick, lags[2] - quick, averages[1] - quick, averages[2] - quick
    return of_values + (season - seasons[0], seasons[0] - seasons[1], seasons[1] - seasons[2])  # noqa: RUF005


@hot
def predict(state: Any, season: float) -> float:
    inputs, predicted = _inputs(state, season), state["averages"][0]
    for k in range(INPUTS):
        predicted += state["weights"][k] * inputs[k]
    return float(predicted)


@cold
def update(state: Any, reading: Any, noise: float) -> None:
    """Learn from the reading's residual, before the averages move on."""
    raw, inputs, gains = _inputs(state, reading["season"]), reading["inputs"], reading["gains"]
    residual, uncertainty = reading["errors"][0] / noise, state["uncertainty"]
    for k in range(INPUTS):
        inputs[k] = clip(raw[k] / noise, _LARGEST_INPUT)
    variance = max((residual / _HUBER) ** 2, 1.0)
    for k in range(INPUTS):
        gain = 0.0
        for other in range(INPUTS):
            gain += uncertainty[k, other] * inputs[other]
        gains[k], variance = gain, variance + gain * inputs[k]
    if not 0 < variance < math.inf:
        return
    root = 1 / math.sqrt(variance)
    for k in range(INPUTS):
        gains[k] *= root
    for k in range(INPUTS):
        gain = gains[k]
        state["weights"][k] += gain * residual * root
        for other in range(INPUTS):
            uncertainty[k, other] -= gain * gains[other]
        uncertainty[k, k] += _DRIFT


@cold
def forget(state: Any) -> None:
    for k in range(INPUTS):
        state["weights"][k] = 0.0
        for other in range(INPUTS):
            state["uncertainty"][k, other] = _PRIOR * (k == other)
