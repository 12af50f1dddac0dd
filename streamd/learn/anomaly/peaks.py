"""A signal's usual peak: the level that it passes in about one block of events in four.

Every threshold is a multiple of one. A quantile of peaks takes in a heavy tail, and a fault moves it by one small step
however large the fault is.
"""

import math

from streamd.learn.anomaly.inline import cold, hot, larger, smaller
from streamd.learn.anomaly.readings import HOUR

SHORTEST, GROWTH = 24, 6
"""A young key's blocks hold this many events, or one in `GROWTH` of all that it has sent."""
LONGEST, FULL = 6 * HOUR, 150
"""They grow until they span this long and hold this many events."""
UPPER_QUARTILE, MEDIAN = 0.3, 0.9
"""The furthest step down, beside a step up of `_UP`, that settles on each quantile."""

HABIT = 4.0
"""An anomalous peak is no evidence of what is usual, until this many have come faster than they are forgotten."""

_FORGOTTEN = 400  # events, for each
_UP = 0.9
_LEAST_PEAK = 0.7  # of the floor
_FIRST_BLOCKS = 4  # after which a step is half as long
_LEAST_GAIN = 0.03  # so the usual peak remembers about a week
_STEEPNESS = 3.0  # a peak within a tenth or so of the usual one takes less than a full step


@hot
def is_block_over(events: int, count: int, every: float, full: int) -> bool:
    """Given the events in this block and in all, the milliseconds between them, and how many a block needs."""
    return events >= SHORTEST and (events * GROWTH >= count or (events >= full and events * every >= LONGEST))


@hot
def next_unrest(unrest: float, alarmed: bool) -> float:
    """The count that `HABIT` bounds, after one more event."""
    return smaller(larger(unrest + alarmed - 1 / _FORGOTTEN, 0.0), 2 * HABIT)


@cold
def next_usual(usual: float, peak: float, blocks: int, floor: float, down: float) -> float:
    """The usual peak after one more block. It starts from `floor`, which is about that of Gaussian noise."""
    usual = usual or floor
    if not peak:
        return usual
    apart = math.log(max(peak, _LEAST_PEAK * floor) / usual)
    step = min(max(_STEEPNESS * apart, -down), _UP) * max(_FIRST_BLOCKS / (_FIRST_BLOCKS + blocks), _LEAST_GAIN)
    return usual * math.exp(step)
