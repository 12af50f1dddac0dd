"""A spike or a shift: one of a forecast's errors is far above its own usual peak."""

import math
from typing import Any

import numpy as np

from streamd.compiled import Array
from streamd.learn.anomaly.densities.distance import LOG_2PI
from streamd.learn.anomaly.forecast import QUICK, READY, RESIDUAL, SIGMA, SLOW
from streamd.learn.anomaly.inline import clip, cold, hot, larger, smaller
from streamd.learn.anomaly.peaks import UPPER_QUARTILE, next_usual
from streamd.learn.anomaly.signs.rests import usual_step
from streamd.state import Field

GAUSSIAN_PEAK = 3.5
"""About the usual peak of a Gaussian error in a short block, in mean sizes. No feature is taken to be tamer."""
MARGINS = (2.9, 2.6, 2.0)
"""Each error's threshold, as a multiple of its usual peak."""
CLIP = 12.0
"""In mean sizes: no error is learned as more."""

_SIZE_MEMORY, _NOISE_MEMORY = 8000, 24  # in events
_OUTGROWN = 3  # the averaged errors forget their start this many times as fast, for it knew no rhythm
_QUIET_HOUR, _NOISY_HOUR = 0.85, 0.35  # powers of the hour's noise that thresholds follow: a noisy one may be the fault
_ALWAYS_NOISY = 0.2  # of the noise that this hour has each day: no less is expected
_QUIETEST = 0.2  # of the usual noise: no hour is taken to be quieter
_LEAST_SIZE = 0.1  # of the residual's mean size, for the other errors; and of a step, for noise to mean anything
_STRONGEST = 1e6  # any move of a feature that has always been constant
_ASTRAY = 4.0  # a value so many times nearer to the rhythm than to its baseline shows the baseline to be wrong
_YOUTH = 20  # thresholds are higher by this, over the events seen
_RESTING = (3.0, 1.2, 0.4)  # least thresholds, in steps: one step of a feature that rests is anomalous once it lasts
_ECHO = (1.2, 2.0, 2.0)  # an error counts for no more than this many times the value's own distance from its baseline
_LEAST_WHITE, _WHITE = 0.25, 0.33  # the slow error of plain noise, as a share of the residual; any more is wander
_PLAIN = 0.8  # plain noise needs only this share of the margin, over `GAUSSIAN_PEAK`
_PLAIN_PEAKS = 1.12  # its usual peak is under this many times a Gaussian's
_GAUSSIAN_SQUARES = 1.03  # a Gaussian's root mean square is under this, in deviations as its mean size gives them
_LUCK = 1.3  # and its usual peak may be too high by this factor, for peaks are few
_PER_WANDER, _PER_PEAK = 2.0, 0.1  # and any other gets the rest back at these rates
_SLOW_PER_WANDER, _MOST_SLOW = 6.0, 10.0  # the slow error's margin grows with wander, up to this many times

FIELDS: dict[str, Any] = {
    "sizes": Field(np.float64, shape=3),  # each error's mean size
    "noise": np.float64,  # the residual's size of late
    "scales": Field(np.float64, initial=math.inf, shape=3),  # each error's size at this hour
    "limits": Field(np.float64, initial=math.inf, shape=3),  # and its threshold
    "deviation": np.float64,  # the residual's
    "peaks": Field(np.float64, shape=3),  # in this block, in scales
    "usual": Field(np.float64, shape=3),
    "plain_peak": np.float64,  # what that would be for a Gaussian, in blocks as long
}


@hot
def strength(state: Any, reading: Any, k: int) -> float:
    """A value that is back at its baseline is not anomalous, whatever lingers in a forecast or an average."""
    echo = _ECHO[k] * abs(reading["distances"][max(k, QUICK)])
    return smaller(smaller(abs(reading["errors"][k]), echo) / state["limits"][k], _STRONGEST)


@hot
def has_jumped_away(state: Any, reading: Any) -> bool:
    """Whether a value is further from its baseline than the feature ever wanders, and than a usual peak on top."""
    usual_peak = state["limits"][RESIDUAL] / MARGINS[RESIDUAL]
    return bool(abs(reading["level"] - reading["baseline"]) > state["limits"][SLOW] + usual_peak)


@hot
def is_still_away(state: Any, reading: Any) -> bool:
    away, slow = reading["level"] - reading["baseline"], reading["errors"][SLOW]
    return bool(min(abs(slow), abs(away)) > state["limits"][SLOW] and away * slow > 0)


@hot
def is_baseline_astray(state: Any, reading: Any) -> bool:
    """Whether a value is far nearer to the rhythm's own level. Held for that, it would be held for ever."""
    from_rhythm = reading["value"] - reading["known"] - state["offset"]
    return bool(_ASTRAY * abs(from_rhythm) < abs(reading["level"] - reading["baseline"]))


@cold
def log_density(states: Array, score: float) -> float:
    """Of the residuals of a key's forecasters, under independent Gaussians, at a distance of `score`."""
    total = -0.5 * score * score
    for state in states:
        total -= 0.5 * LOG_2PI + math.log(SIGMA * state["sizes"][RESIDUAL]) if state["sizes"][RESIDUAL] else 0.0
    return total


@hot
def learn(state: Any, reading: Any, noise: float) -> None:
    """`noise` is the residual's size, clipped."""
    sizes, gain = state["sizes"], 1 / min(state["count"], _SIZE_MEMORY)
    state["noise"] += larger(gain, 1 / _NOISE_MEMORY) * (noise - state["noise"])
    sizes[RESIDUAL] += gain * (noise - sizes[RESIDUAL])
    if state["rhythmic"]:
        gain = larger(gain, _OUTGROWN / (state["count"] + _OUTGROWN - 1))
    for k in range(QUICK, SLOW + 1):
        state["errors"][k] = error = reading["errors"][k]
        sizes[k] += gain * (smaller(abs(error), CLIP * larger(sizes[k], sizes[RESIDUAL])) - sizes[k])


@cold
def learn_held(state: Any, reading: Any) -> None:
    """The averaged errors stay within twice their thresholds, so that they are calm soon after the feature is."""
    for k in range(QUICK, SLOW + 1):
        state["errors"][k] = clip(reading["errors"][k], 2 * state["limits"][k])


@hot
def note_peaks(state: Any, reading: Any) -> None:
    for k in range(QUICK if reading["cliff"] else RESIDUAL, SLOW + 1):
        state["peaks"][k] = larger(state["peaks"][k], abs(reading["errors"][k]) / state["scales"][k])


@cold
def end_block(state: Any, blocks: int, events: int) -> None:
    state["plain_peak"] = SIGMA * math.sqrt(2 * math.log(events / 2))
    for k in range(3):
        state["usual"][k] = next_usual(state["usual"][k], state["peaks"][k], blocks, GAUSSIAN_PEAK, UPPER_QUARTILE)
        state["peaks"][k] = 0.0


@cold
def set_limits(state: Any, noise_at_this_hour: float) -> None:
    """Work out all that changes too slowly to be worth doing at each event."""
    sizes, step = state["sizes"], usual_step(state)
    size = larger(larger(sizes[RESIDUAL], 1e-12 * abs(state["averages"][SLOW])), 1e-300)  # above rounding
    local = 1.0
    if size > _LEAST_SIZE * step:
        local = larger(larger(state["noise"], noise_at_this_hour) / size, _QUIETEST)
        local **= _QUIET_HOUR if local < 1 else _NOISY_HOUR
        local = larger(local, _ALWAYS_NOISY * noise_at_this_hour / size)
    state["deviation"] = larger(SIGMA * size * local, step / 2)
    wander, youth = larger(sizes[SLOW] / size - _WHITE, 0.0), 1 + _YOUTH / (state["count"] + 1)
    plain = larger(state["plain_peak"], GAUSSIAN_PEAK)
    looks_gaussian = state["squares"][0] < (_GAUSSIAN_SQUARES * SIGMA * size) ** 2
    for k in range(3):
        scale, usual = larger(sizes[k], _LEAST_SIZE * size), larger(state["usual"][k], GAUSSIAN_PEAK)
        if looks_gaussian:
            usual = larger(smaller(usual, plain), usual / _LUCK)
        if k == SLOW:
            scale = larger(scale, _LEAST_WHITE * noise_at_this_hour)
            unruly = smaller(1 + _SLOW_PER_WANDER * wander, _MOST_SLOW)
        else:
            scale *= local
            heavy = larger(usual - _PLAIN_PEAKS * plain, 0.0)
            unruly = smaller(_PLAIN * GAUSSIAN_PEAK / plain + _PER_WANDER * wander + _PER_PEAK * heavy, 1.0)
        bar = MARGINS[k] * unruly * youth * usual
        state["scales"][k] = scale = larger(scale, _RESTING[k] * step / bar)
        state["limits"][k] = bar * scale if state["count"] >= READY else math.inf
