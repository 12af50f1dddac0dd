"""What all keys together show of each feature. One threshold on the whole event cannot tell features apart, so:

- a feature with a wild tail would raise it, and hide a plain fault in a tame one;
- a count that is nearly always zero would page whenever it is one, on every key in turn.
"""

import math

import numpy as np

from streamd.learn.anomaly.density import cold
from streamd.learn.compiled import Array, Floats

FEATURE = np.dtype(
    [
        ("reach", np.float64),  # the furthest departure that was taken as normal, in deviations
        ("last", np.float64),
        ("resting", np.int64),  # whether the last value repeated the one before
        ("rests", np.int64),
        ("steps", np.int64),  # changes that ended a rest
        ("step", np.float64),  # the smallest of them
    ]
)
WATCHED = 1024
"""Steps are looked for in each key's first events, this many."""
_FAR, _BEYOND_REACH = 10.0, 2.5
_EVIDENCE, _BLIP = 8, 2.5  # in steps


@cold
def learn_steps(features: Array, x: Floats) -> None:
    for j in range(len(x)):
        feature = features[j]
        change = abs(x[j] - feature["last"])
        if change == 0:
            feature["rests"] += 1
        elif change > 0 and feature["resting"]:
            feature["step"] = min(feature["step"], change) if feature["steps"] else change
            feature["steps"] += 1
        if change >= 0:
            feature["last"], feature["resting"] = x[j], change == 0


@cold
def is_blip(features: Array, j: int, value: float, usual: Floats) -> bool:
    """Whether a feature that mostly rests looks odd only for a step or two, of the kind that it often takes."""
    feature = features[j]
    mostly_rests = feature["steps"] >= _EVIDENCE and feature["rests"] > 4 * feature["steps"]
    return bool(mostly_rests and 3 * usual[1, j] < abs(value - usual[0, j]) < _BLIP * feature["step"])


@cold
def learn_reach(features: Array, x: Floats, usual: Floats) -> None:
    """`usual` is (2, d): each feature's expected value and deviation."""
    for j in range(len(x)):
        z, bound = abs(x[j] - usual[0, j]) / usual[1, j], _bound(features[j]["reach"])
        if features[j]["reach"] < z < math.inf:  # a fault that one key is used to moves the bound only a little
            features[j]["reach"] = z if z <= bound else bound / 2


@cold
def is_unprecedented(features: Array, x: Floats, usual: Floats) -> bool:
    """Whether some feature is far beyond where it has ever been, on any key."""
    found = False
    for j in range(len(x)):
        found |= abs(x[j] - usual[0, j]) > _bound(features[j]["reach"]) * usual[1, j] > 0
    return found


@cold
def _bound(reach: float) -> float:
    return max(_FAR, _BEYOND_REACH * reach)
