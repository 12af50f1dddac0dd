"""Which departures the user does not want to hear of."""

import math
from typing import Any, NamedTuple

import numpy as np

from streamd.compiled import Array, Floats
from streamd.learn.anomaly.inline import cold

_LOG, _SQRT = 1, 2
TRANSFORMS = {"log": _LOG, "sqrt": _SQRT}
RULE = np.dtype([("direction", np.float64), ("least", np.float64), ("transform", np.int64)])
"""A feature's direction (1, -1 or 0 for both), its least deviation in its own units, and its transform or 0."""
DAMPED = np.dtype([("row", np.int64), ("feature", np.int64), ("side", np.float64), ("score", np.float64)])
"""Alerts up to this score were called false, for this key or, with a row of -1, for all."""
RESTS = {"last": np.float64, "resting": np.bool_, "rests": np.int64, "steps": np.int64, "step": np.float64}
"""What all keys together show of a feature that mostly stands still, for those too young to have shown it."""
WATCHED = 256
"""Rests are looked for in each key's first events, this many."""

_EVIDENCE, _MOSTLY = 8, 4  # the steps that show a feature to rest, and its rests for each
_ODD, _BLIP = 3.0, 2.5  # a blip is more deviations than the first, and fewer steps than the second
_LARGEST_LOG = 709.0  # of a float
_BLIP_LASTS = 2  # events


class Rules(NamedTuple):
    features: Array
    damped: Array
    rests: Array
    copies: int
    """A value that has repeated no more often may be only a stand-in for readings that have not come."""


@cold
def is_unwanted(rules: Rules, row: int, j: int, value: float, usual: float, score: float) -> bool:
    """Whether a departure is in the wrong direction, too small, or like those that were called false."""
    rule = rules.features[j]
    departure = _in_own_units(rule["transform"], value) - _in_own_units(rule["transform"], usual)
    unwanted = departure * rule["direction"] < 0 or abs(departure) < rule["least"]
    for damped in rules.damped:
        alike = damped["feature"] == j and damped["side"] * departure >= 0 and score <= damped["score"]
        unwanted |= alike and (damped["row"] < 0 or damped["row"] == row)
    return bool(unwanted)


@cold
def _in_own_units(transform: int, value: float) -> float:
    if transform == _LOG:
        return math.exp(min(value, _LARGEST_LOG))
    return value * abs(value) if transform == _SQRT else value


@cold
def learn_rests(rests: Array, x: Floats) -> None:
    for j in range(len(x)):
        feature = rests[j]
        change = abs(x[j] - feature["last"])
        if change == 0:
            feature["rests"] += 1
        elif change > 0 and feature["resting"]:
            feature["step"] = min(feature["step"], change) if feature["steps"] else change
            feature["steps"] += 1
        if change >= 0:
            feature["last"], feature["resting"] = x[j], change == 0


@cold
def is_blip(rules: Rules, key: Any, j: int, departure: float, deviation: float) -> bool:
    """Whether a feature that mostly rests looks odd only for a step or two, of the kind that it often takes."""
    feature = rules.rests[j]
    mostly_rests = feature["steps"] >= _EVIDENCE and feature["rests"] > _MOSTLY * feature["steps"]
    return bool(
        mostly_rests and key["odd"] < _BLIP_LASTS and _ODD * deviation < abs(departure) < _BLIP * feature["step"]
    )
