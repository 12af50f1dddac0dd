"""The highest scores seen so far, and the threshold that they imply.

Real scores have heavier tails than a Gaussian's. Above a high level u, though, almost any tail is close to
exponential: if k of n events passed u, by β on average, then a share r of events will pass u + β·ln(k/(n·r)).
"""

import math
from typing import Any

import numpy as np

from streamd.learn.anomaly.density import cold, hot

SIZE = 12
"""How many high scores are kept."""
REACH = 0.05
"""n events say nothing of rates below REACH/n, so the tail is followed no further."""

TAIL = np.dtype(
    [
        ("events", np.float64),
        ("highest", np.float32, SIZE),  # in falling order
        ("threshold", np.float32),
        ("plausible", np.float32),  # the highest score that this tail could explain
        ("peak", np.float32),
        ("kept", np.int16),
        ("left", np.int16),
    ],
    align=True,
)


@hot
def observe(tail: Any, score: float, rate: float) -> None:
    """Count a score. Neighbours rise and fall together, so only the peak of each short block is evidence."""
    tail["events"] += 1
    tail["peak"] = max(tail["peak"], score)
    tail["left"] -= 1
    if tail["left"] <= 0:
        _end_block(tail, rate)


@cold
def clear(tail: Any) -> None:
    tail["events"] = tail["threshold"] = tail["plausible"] = tail["peak"] = tail["kept"] = tail["left"] = 0
    for place in range(SIZE):
        tail["highest"][place] = 0


@cold
def _end_block(tail: Any, rate: float) -> None:
    highest, kept, peak = tail["highest"], int(tail["kept"]), tail["peak"]
    if (tail["events"] <= 32 * SIZE and kept < SIZE) or peak > highest[kept - 1]:
        kept = min(kept + 1, SIZE)
        place = kept - 1
        while place and highest[place - 1] < peak:
            highest[place] = highest[place - 1]
            place -= 1
        highest[place] = peak
    if tail["events"] * rate > SIZE / 4 and kept > 5:  # forget half, so that old extremes age out
        kept //= 2
        for place in range(kept):
            highest[place] = highest[2 * place + 1]
        tail["events"] /= 2
    tail["kept"], tail["peak"], tail["left"] = kept, 0, min(1 + tail["events"] // 48, 32)

    if kept > 3:
        level, excess = highest[kept - 1], 0.0
        for place in range(kept - 1):
            excess += highest[max(place, 1)] - level  # one outlier alone does not make a tail heavy
        excess /= kept - 2
        tail["threshold"] = level + excess * max(math.log(kept / max(tail["events"] * rate, REACH)), 1.0)
        tail["plausible"] = level + 7 * excess


@cold
def gaussian_threshold(rate: float) -> float:
    """The z that a standard normal exceeds at this rate (Abramowitz and Stegun, 26.2.22)."""
    t = math.sqrt(-2 * math.log(rate))
    return t - (2.30753 + 0.27061 * t) / (1 + t * (0.99229 + 0.04481 * t))
