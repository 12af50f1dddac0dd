"""The shapes that a metric has taken before, by time of day and of week."""

import math
from typing import Any, NamedTuple

import numpy as np

from streamd.compiled import Array, Floats
from streamd.learn.anomaly.densities.density import WITHHELD, Axes, Density, Habits
from streamd.learn.anomaly.densities.distance import LOG_2PI, gap
from streamd.learn.anomaly.inline import cold, hot
from streamd.state import Field

WARM_UP = 100
CENTRES = 128
DELAY = 12
"""A shape becomes normal this many events after it is seen, so that a change cannot creep in unnoticed."""
SPACING = 0.05
"""A shape this far from every centre, as a share of the feature's scale, becomes a centre."""
WIDTH = 0.0325
"""Each component's standard deviation, as a share of the scale: the default threshold is a seventh of it."""
LASTING = 100
"""The events after which a level far beyond the range is no passing fault."""
HORIZON = 5000
"""The events over which a feature's variance fades. Its range fades ten times slower."""

_SEED = 9  # the first values, whose inner range bounds those that follow
_NOISE_MEMORY, _MOST_NOISE = 500, 9.0  # in events, and in variances
_FAST, _SLOW = 12, 48  # the events that a shape's averages remember
_KNEE, _DEPARTURE = 20.0, 30.0  # the score past which it grows as a logarithm, and that of a constant that moves
_STRETCH = 5  # ranges beyond the range, past which no value is learned
_SPIKY = 9  # deviations in the range of a feature that has spikes as its habit
_HALF_HOUR, _DAY, _WEEK = 1_800_000, 48, 7 * 48

_FEATURE: dict[str, Any] = {
    "count": np.int64,
    "apart": np.int64,  # events in a row that stood apart
    "size": np.int64,
    **dict.fromkeys(("origin", "mean", "variance", "low", "high", "noise", "weekly_gain"), np.float64),
    "shape": Field(np.float64, shape=4),  # the value, its fast and slow averages, and the average surprise for the time
    "waiting": Field(np.float64, shape=(DELAY, 4)),
    "centres": Field(np.float64, shape=(4, CENTRES)),
    "used": Field(np.int64, shape=CENTRES),
    "rhythm": Field(np.float64, shape=_DAY + _WEEK),
    "spiked": Field(np.int64, shape=_DAY),  # when a value last stood apart, in half hours, by time of day
    "visits": Field(np.uint8, shape=_DAY + _WEEK),
}


class Series(Density):
    """p(x) is the best component of an isotropic Gaussian mixture over shapes, taken at the least likely feature.

    A feature's shape is its value, a fast and a slow moving average, and the average of its distance from the usual
    value for that half hour of the day or week. Distances are measured in √(range × 6σ).
    """

    habits = Habits(least=4.4, margin=0.7, calm=0.8, cool_down=25, probation=150, withholds=False)

    def __init__(self, features: int | Axes, keys: int = 1) -> None:
        super().__init__(features, keys)
        (store, key, feature), self.warm_up = self.axes, WARM_UP
        self._states = store.table("shapes", key, feature, **_FEATURE)
        self.kernels = _Shapes(self._states, np.zeros(CENTRES))

    def is_ready(self, row: int) -> bool:
        return bool(self._states[row]["count"].max() >= WARM_UP)

    def moments(self, row: int) -> tuple[Floats, Floats]:
        states = self._states[row]
        mean, variance = np.where(states["count"] > 0, (states["origin"] + states["mean"], states["variance"]), np.nan)
        return mean, variance

    def log_density_at(self, row: int, score: float) -> float:
        ready = (state for state in self._states[row] if state["count"] >= WARM_UP)
        return float(sum(_log_peak(_scale(state)) for state in ready)) - 0.5 * score**2


class _Shapes(NamedTuple):
    states: Array
    squares: Floats

    def score_event(self, row: int, x: Floats, time: int, with_density: bool) -> tuple[float, float]:
        worst, log_peak = -1.0, 0.0
        for j in range(len(x)):
            state = self.states[row, j]
            if state["count"] >= WARM_UP and not math.isnan(x[j]):
                value, scale = gap(x[j], state["origin"]), _scale(state)
                distance, _ = _nearest(state, _next_shape(state, value, time), self.squares)
                score = distance / (WIDTH * scale) if scale else _DEPARTURE * (distance > 0)
                worst = max(worst, score if score < _KNEE else _KNEE * (1 + math.log(min(score, 1e300) / _KNEE)))
                log_peak += _log_peak(scale)
        return (math.nan, math.nan) if worst < 0 else (worst, log_peak - 0.5 * worst * worst)

    def usual_value(self, row: int, feature: int, time: int) -> tuple[float, float]:
        state = self.states[row, feature]
        if state["count"] < WARM_UP:
            return math.nan, math.nan
        return state["origin"] + _expected(state, time, state["shape"][2]), math.sqrt(state["noise"])

    def unexplained(self, row: int, feature: int) -> tuple[float, float]:
        return 0.0, math.inf

    def learn_event(self, row: int, x: Floats, time: int, score: float, trust: int) -> bool:
        for j in range(len(x)):
            if not math.isnan(x[j]) and trust != WITHHELD:
                state = self.states[row, j]
                if not score > _KNEE / 2 or not _stands_apart(state, x[j], time, self.squares):
                    state["apart"] = 0
                    _learn(state, x[j], time, self.squares)
        return False

    def relearn_feature(self, row: int, feature: int, shift: float) -> int:
        return 0


@hot
def _scale(state: Any) -> float:
    return math.sqrt((state["high"] - state["low"]) * 6 * math.sqrt(state["variance"]))


@hot
def _log_peak(scale: float) -> float:
    return -0.5 * LOG_2PI - math.log(WIDTH * scale) if scale else 0.0


@hot
def _slots(time: int) -> tuple[int, int]:
    return time // _HALF_HOUR % _DAY, _DAY + time // _HALF_HOUR % _WEEK


@hot
def _expected(state: Any, time: int, unknown: float) -> float:
    """The usual value at this time of week if that has predicted better than the time of day, or else of day."""
    daily, weekly = _slots(time)
    if state["weekly_gain"] > 0 and state["visits"][weekly]:
        return float(state["rhythm"][weekly])
    return float(state["rhythm"][daily]) if state["visits"][daily] else unknown


@hot
def _next_shape(state: Any, value: float, time: int) -> tuple[float, float, float, float]:
    shape = state["shape"]
    surprise = value - _expected(state, time, value)
    return (
        value,
        shape[1] + (value - shape[1]) / _FAST,
        shape[2] + (value - shape[2]) / _SLOW,
        shape[3] + (surprise - shape[3]) / _FAST,
    )


@cold
def _nearest(state: Any, shape: tuple[float, float, float, float], squares: Floats) -> tuple[float, int]:
    centres = state["centres"]
    for c in range(state["size"]):
        squares[c] = (
            (centres[0, c] - shape[0]) ** 2
            + (centres[1, c] - shape[1]) ** 2
            + (centres[2, c] - shape[2]) ** 2
            + (centres[3, c] - shape[3]) ** 2
        )
    least, nearest = math.inf, 0
    for c in range(state["size"]):
        if squares[c] < least:
            least, nearest = squares[c], c
    return math.sqrt(least), nearest


@cold
def _learn(state: Any, raw: float, time: int, squares: Floats) -> None:
    state["count"] += 1
    if state["count"] <= _SEED:
        _seed(state, raw)
        return
    value, count = gap(raw, state["origin"]), state["count"] - _SEED
    reach = state["high"] - state["low"]
    if reach > 0:  # an absurd value stretches the range only so far
        value = min(max(value, state["low"] - _STRETCH * reach), state["high"] + _STRETCH * reach)

    step, difference = 1 / min(count + _SEED, HORIZON), value - state["mean"]
    state["mean"] += step * difference
    state["variance"] = (1 - step) * (state["variance"] + step * difference * difference)
    state["low"] = min(state["low"] + (state["mean"] - state["low"]) / (10 * HORIZON), value)
    state["high"] = max(state["high"] + (state["mean"] - state["high"]) / (10 * HORIZON), value)
    square = (value - _expected(state, time, state["shape"][2])) ** 2
    if count > WARM_UP and state["noise"]:  # a shift is no noise
        square = min(square, _MOST_NOISE * state["noise"])
    state["noise"] += (square - state["noise"]) / min(count, _NOISE_MEMORY)

    shape, waiting = _next_shape(state, value, time), state["waiting"][count % DELAY]
    if count > DELAY:
        _remember(state, (waiting[0], waiting[1], waiting[2], waiting[3]), squares)
    for k in range(4):
        state["shape"][k] = waiting[k] = shape[k]
    _learn_rhythm(state, value, time)


@cold
def _stands_apart(state: Any, raw: float, time: int, squares: Floats) -> bool:
    """Whether to leave a value unlearned, so that the next one like it is noticed too.

    A spiky feature has spikes as its habit, and only an absurd one stands apart; nor does one that came at this time
    a day or two ago. A level far beyond the range would
    stretch the scale and hide all else, so if it lasts, the whole model moves to it instead.
    """
    scale = _scale(state)
    distance, _ = _nearest(state, _next_shape(state, gap(raw, state["origin"]), time), squares)
    spiky = (state["high"] - state["low"]) ** 2 > _SPIKY**2 * state["variance"]
    young = state["count"] < 4 * WARM_UP  # the range may not have seen a whole day yet
    state["apart"] += 1
    if distance <= (100 if spiky or young else 3) * scale and (spiky or distance <= 0.5 * scale or state["apart"] > 1):
        return False
    now = time // _HALF_HOUR
    for slot in range(now - 1, now + 2):
        if state["apart"] == 1 and 0 < now - _DAY // 2 - state["spiked"][slot % _DAY] < 2 * _DAY:
            state["apart"] = 0
            return False
    state["spiked"][now % _DAY] = now
    if state["apart"] > LASTING:
        state["origin"], state["apart"] = raw - _expected(state, time, state["shape"][2]), 0
    return True


@cold
def _seed(state: Any, raw: float) -> None:
    """Start from the median and the inner range of the first few values, which one absurd value cannot move."""
    first, place = state["rhythm"], state["count"] - 1
    while place and first[place - 1] > raw:
        first[place] = first[place - 1]
        place -= 1
    first[place] = raw
    state["origin"] = first[(state["count"] - 1) // 2]
    if state["count"] == _SEED:
        state["low"], state["high"] = gap(first[1], state["origin"]), gap(first[_SEED - 2], state["origin"])
        state["variance"] = (state["high"] - state["low"]) ** 2 / 4


@cold
def _remember(state: Any, shape: tuple[float, float, float, float], squares: Floats) -> None:
    distance, centre = _nearest(state, shape, squares)
    if distance > SPACING * _scale(state):
        if state["size"] < CENTRES:
            centre = state["size"]
            state["size"] += 1
        else:
            for other in range(CENTRES):
                if state["used"][other] < state["used"][centre]:
                    centre = other
        for k in range(4):
            state["centres"][k, centre] = shape[k]
    state["used"][centre] = state["count"]


@cold
def _learn_rhythm(state: Any, value: float, time: int) -> None:
    rhythm, visits, (daily, weekly) = state["rhythm"], state["visits"], _slots(time)
    if visits[weekly] and visits[daily] > visits[weekly]:
        gain = abs(value - rhythm[daily]) - 2 * abs(value - rhythm[weekly])
        state["weekly_gain"] += (gain - state["weekly_gain"]) / HORIZON
    for slot in (daily, weekly):
        visits[slot] = min(visits[slot] + 1, 60)
        rhythm[slot] = value if visits[slot] == 1 else rhythm[slot] + (value - rhythm[slot]) / visits[slot]
