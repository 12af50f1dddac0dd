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

LEAP = 10.0
"""The furthest that a threshold is put above the highest score."""

TAIL = np.dtype(
    [
        ("events", np.float64),
        ("highest", np.float32, SIZE),  # in falling order
        ("threshold", np.float32),
        ("high", np.float32),  # how many scores were high
        ("peak", np.float32),
        ("kept", np.int8),
        ("left", np.int8),
        ("heavy", np.bool_),  # more were than chance explains
    ],
    align=True,
)


@hot
def observe(tail: Any, score: float, high: bool, share: float, rate: float, horizon: float) -> None:
    """Count a score, and whether it is `high`, as this `share` of them should be.

    Neighbours rise and fall together, so only each short block's peak is evidence.
    """
    tail["events"] += 1
    tail["high"] += high
    tail["peak"] = max(tail["peak"], score)
    tail["left"] -= 1
    if tail["left"] <= 0:
        _end_block(tail, share, rate, horizon)


@cold
def clear(tail: Any) -> None:
    tail["events"] = tail["threshold"] = tail["high"] = tail["peak"] = tail["kept"] = tail["left"] = 0
    tail["heavy"] = False
    for place in range(SIZE):
        tail["highest"][place] = 0


@cold
def _end_block(tail: Any, share: float, rate: float, horizon: float) -> None:
    highest, kept, peak = tail["highest"], int(tail["kept"]), tail["peak"]
    if (tail["events"] <= 32 * SIZE and kept < SIZE) or peak > highest[kept - 1]:
        kept = min(kept + 1, SIZE)
        place = kept - 1
        while place and highest[place - 1] < peak:
            highest[place] = highest[place - 1]
            place -= 1
        highest[place] = peak
    if tail["events"] > min(horizon, SIZE / 4 / rate) and kept > 5:  # forget half, so that old extremes age out
        kept //= 2
        for place in range(kept):
            highest[place] = highest[2 * place + 1]
        tail["events"] /= 2
        tail["high"] /= 2
    tail["kept"], tail["peak"], tail["left"] = kept, 0, min(1 + tail["events"] // 48, 32)

    expected = share * tail["events"]
    tail["heavy"] = tail["high"] > 1.2 * expected + 3 * math.sqrt(expected) + 1.5
    if kept > 3:
        level, excess = highest[kept - 1], 0.0
        for place in range(kept - 1):
            excess += (highest[place] - level) / (kept - 1)
        allowed = max(tail["events"] * rate, REACH)
        threshold = level + excess * math.log(kept / allowed)
        if allowed < 1 and horizon < math.inf:  # a key has yet to show a score rare enough, and may follow a power law
            threshold = max(threshold, 1.1 * highest[0] * allowed ** -min(0.4 * excess / max(level, 1.0), 0.2))
        tail["threshold"] = min(threshold, highest[0] + LEAP)


@cold
def gaussian_threshold(rate: float) -> float:
    """The z that a standard normal exceeds at this rate (Abramowitz and Stegun, 26.2.22)."""
    t = math.sqrt(-2 * math.log(rate))
    return t - (2.30753 + 0.27061 * t) / (1 + t * (0.99229 + 0.04481 * t))
