"""What a feature does at each quarter of an hour, in local time.

A slot holds the level for that time of day, and three weeks of how each day departed from it. The median departure on
the same weekday is the weekly rhythm. Slots are numbered from the epoch; a profile has one day of them.
"""

import math
from typing import Any

import numpy as np

from streamd.compiled import Array
from streamd.learn.anomaly.inline import clip, cold, hot
from streamd.learn.anomaly.readings import DAY
from streamd.state import Field

SLOTS = 96
SLOT = DAY // SLOTS
DAYS = 21
TRUSTED = 4
"""Visits after which a slot's level holds no trace of a fault on its first day."""

Outlook = tuple[float, float, float]
"""The rhythm in the middle of a slot, or NaN if it is unknown; and its rise from the slot before, and to the next."""

PROFILE: dict[str, Any] = {
    "level": np.float32,  # above the feature's `offset`
    "last": np.float32,  # what was expected on `day`, weekly rhythm included
    "next": np.float32,  # and on the day after
    "noise": np.float32,  # the mean size of the residual
    "day": np.int32,  # of the last visit
    "visits": np.uint8,
    "departures": Field(np.int8, shape=DAYS),
}
FIELDS: dict[str, Any] = {
    "offset": np.float64,
    "unit": np.float64,  # of the coded departures
    "spread": np.float64,  # the mean size of a departure
    "revisits": np.int64,
}

_GAIN, _OFFSET_GAIN = 0.2, 0.05  # a level remembers five days, and the offset five hours
_CLIP = 3.0  # in spreads: a larger departure is learned once it has come three days running, or two in a young slot
_PER_LOG, _MOST_CODE = 12.0, 127  # departures are coded as logarithms, 9% apart, up to 20,000 units
_DEPARTURES = np.sinh(np.arange(-_MOST_CODE, _MOST_CODE + 1) / _PER_LOG)
_UNIT = 4.0  # in mean residuals
_MOST_UNITS = 100  # in a feature's first departure, so that a noiseless one is not coded as infinite


@cold
def outlook(profile: Array, slot: int) -> Outlook:
    before, here, after = _expected(profile, slot - 1), _expected(profile, slot), _expected(profile, slot + 1)
    return here, 0.0 if math.isnan(here - before) else here - before, 0.0 if math.isnan(after - here) else after - here


@hot
def _expected(profile: Array, slot: int) -> float:
    cell = profile[slot % SLOTS]
    if not cell["visits"]:
        return math.nan
    return float(cell["last"] if cell["day"] == slot // SLOTS else cell["next"])


@cold
def learn_slot(state: Any, profile: Array, slot: int, mean: float, calm_mean: float, noise: float) -> bool:
    """Learn a slot that has ended, but for its `day`, and tell whether most of its departure has become the rhythm.

    `calm_mean` has expected values in place of anomalous ones.
    """
    cell, day = profile[slot % SLOTS], slot // SLOTS
    for skipped in range(max(cell["day"] + 1, day - DAYS), day):
        cell["departures"][skipped % DAYS] = 0
    if not cell["visits"]:
        state["offset"] = calm_mean if _is_blank(profile) else state["offset"]
        cell["level"], cell["next"], cell["noise"] = calm_mean - state["offset"], math.nan, noise
    elif not state["revisits"]:
        _detrend(state, profile, slot, calm_mean - state["offset"] - cell["level"])
    departure, adopted = mean - state["offset"] - cell["level"], 0.0
    if cell["visits"]:
        adopted = _learn_level(state, cell, day, departure)
        departure -= adopted
        cell["noise"] += _gain(cell) * (min(noise, _CLIP * cell["noise"] or noise) - cell["noise"])
    state["unit"] = state["unit"] or max(_UNIT * noise, abs(departure) / _MOST_UNITS)
    code = _PER_LOG * math.asinh(departure / state["unit"]) if state["unit"] else 0.0
    cell["departures"][day % DAYS] = round(clip(code, _MOST_CODE))
    cell["visits"] = min(cell["visits"], 254) + 1
    cell["last"], cell["next"] = cell["next"], cell["level"] + _weekly(state, cell, day + 1)
    return bool(abs(adopted) > abs(departure))


@cold
def _is_blank(profile: Array) -> bool:
    visits = 0
    for cell in profile:
        visits += cell["visits"]
    return not visits


@hot
def _gain(cell: Any) -> float:
    return float(max(1 / (cell["visits"] + 1.0), _GAIN))


@cold
def _learn_level(state: Any, cell: Any, day: int, departure: float) -> float:
    """Gives the part of the departure that has become the daily level at a stroke."""
    surprise, bound = departure - _weekly(state, cell, day), _CLIP * state["spread"]
    agreed = _least(departure, _departure(state, cell, day - 1))
    if abs(agreed) > bound:  # what came yesterday too is rhythm, and in the offset it would bend the rest of the day
        surprise -= _least(surprise, agreed)
    clipped = clip(surprise, bound) if bound else surprise
    state["revisits"] += 1
    state["spread"] += (abs(clipped) - state["spread"]) / min(state["revisits"], SLOTS)
    state["offset"] += _OFFSET_GAIN * clipped
    if cell["visits"] >= TRUSTED:
        agreed = _least(agreed, _departure(state, cell, day - 2))
    if abs(agreed) > bound:
        cell["level"] += agreed
        cell["departures"][(day - 1) % DAYS] = cell["departures"][(day - 2) % DAYS] = 0
        return agreed
    cell["level"] += _gain(cell) * clipped
    return 0.0


@cold
def _weekly(state: Any, cell: Any, day: int) -> float:
    """The median departure of the last three such weekdays, if it is more than the usual scatter."""
    one, two = _departure(state, cell, day - 7), _departure(state, cell, day - 14)
    three = _departure(state, cell, day - 21)
    median = max(min(one, two), min(max(one, two), three))
    return median if abs(median) > state["spread"] else 0.0


@hot
def _departure(state: Any, cell: Any, day: int) -> float:
    return float(state["unit"] * _DEPARTURES[int(cell["departures"][day % DAYS] + _MOST_CODE)])


@hot
def _least(one: float, other: float) -> float:
    """What two departures have in common."""
    return 0.0 if one * other <= 0 else one if abs(one) < abs(other) else other


@cold
def _detrend(state: Any, profile: Array, slot: int, growth: float) -> None:
    """The first day has come round. What the feature gained in it is no rhythm, and would be a cliff in each day."""
    state["offset"] += growth
    for later in range(1, SLOTS):
        cell = profile[(slot + later) % SLOTS]
        cell["level"] -= growth * later / SLOTS
        cell["next"] -= growth * later / SLOTS
