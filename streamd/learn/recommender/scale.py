"""The scale that ratings are on, learned so that no absurd rating can distort it."""

import math

import numpy as np

from streamd.learn.compiled import Flags, Floats, compiled, inlined
from streamd.learn.state import Stateful

WARM_UP = 16
"""Until there are this many ratings, all are kept, and the scale is worked out afresh from them."""
LARGEST = 1e30
"""Ratings are cut to this size, which a float32 holds."""

COUNT, MEAN, VARIANCE, LOW, HIGH, _FIRST = range(6)  # the places in `moments`; the first ratings follow, sorted


class RatingScale(Stateful):
    """The mean, variance and range of the ratings. A rating far outside them counts as merely extreme."""

    saved = ("moments",)

    def __init__(self, bounds: tuple[float, float] | None = None) -> None:
        self.moments: Floats = np.zeros(_FIRST + WARM_UP)
        self.bounds: Floats = np.array(bounds or (), np.float64)
        """The lowest and highest rating if they are known, and otherwise empty."""

    def dislikes(self, ratings: Floats) -> Flags:
        """Learn the ratings, and mark each that is below both their mean and the middle of the scale."""
        return _dislikes(self.moments, self.bounds, ratings)


@inlined
def _reach(centre: float, spread: float) -> float:
    return max(10 * spread, 4 * abs(centre)) or 10.0


@inlined
def tame(moments: Floats, bounds: Floats, rating: float) -> float:
    """The rating, pulled in if it is absurd."""
    rating = min(max(rating, -LARGEST), LARGEST)
    if len(bounds):
        return min(max(rating, bounds[0]), bounds[1])
    reach = _reach(moments[MEAN], math.sqrt(moments[VARIANCE]))
    return min(max(rating, moments[MEAN] - reach), moments[MEAN] + reach)


@inlined
def graded(moments: Floats, bounds: Floats, rating: float) -> float:
    """The rating to judge a prediction by; NaN until there are enough others to tell an absurd one."""
    return tame(moments, bounds, rating) if moments[COUNT] >= 3 else math.nan


@inlined
def clip(moments: Floats, bounds: Floats, rating: float) -> float:
    """A prediction, kept on the scale."""
    low, high = (bounds[0], bounds[1]) if len(bounds) else (moments[LOW], moments[HIGH])
    return min(max(rating, low), high)


@inlined
def _add(moments: Floats, rating: float) -> None:
    moments[COUNT] += 1
    step = rating - moments[MEAN]
    moments[MEAN] += step / moments[COUNT]
    moments[VARIANCE] += (step * (rating - moments[MEAN]) - moments[VARIANCE]) / moments[COUNT]


@compiled
def _start_over(moments: Floats, bounds: Floats, rating: float, replaced: float) -> None:
    count = at = int(moments[COUNT])
    for other in range(count):
        if abs(moments[_FIRST + other] - replaced) <= abs(replaced) / 128:  # it was remembered to 8 bits
            at = other
    count += at == count
    first = moments[_FIRST:]
    first[at] = rating
    for end in range(count - 1, 0, -1):
        for at in range(end):
            if first[at] > first[at + 1]:
                first[at], first[at + 1] = first[at + 1], first[at]
    median = first[count // 2]
    reach = _reach(median, first[count - 1 - (count + 1) // 4] - first[(count + 1) // 4])
    moments[COUNT] = moments[MEAN] = moments[VARIANCE] = 0.0
    moments[LOW] = moments[HIGH] = median
    for at in range(count):
        value = first[at] if len(bounds) or abs(first[at] - median) <= reach else median
        _add(moments, value)
        moments[LOW], moments[HIGH] = min(moments[LOW], value), max(moments[HIGH], value)


@compiled
def observe(moments: Floats, bounds: Floats, rating: float, replaced: float) -> None:
    """Add a rating, in place of the earlier one `replaced` unless that is NaN."""
    if moments[COUNT] < WARM_UP:
        _start_over(moments, bounds, min(max(rating, -LARGEST), LARGEST), replaced)
        return
    tamed = tame(moments, bounds, rating)
    if tamed == rating:
        moments[LOW], moments[HIGH] = min(moments[LOW], rating), max(moments[HIGH], rating)
    if math.isnan(replaced):
        _add(moments, tamed)
    else:
        old, mean = tame(moments, bounds, replaced), moments[MEAN]
        step = (tamed - old) / moments[COUNT]
        moments[MEAN] += step
        moments[VARIANCE] = max(0.0, moments[VARIANCE] + step * (tamed - moments[MEAN] + old - mean))


@compiled
def _dislikes(moments: Floats, bounds: Floats, ratings: Floats) -> Flags:
    disliked = np.zeros(len(ratings), np.bool_)
    for i in range(len(ratings)):
        if not math.isnan(ratings[i]):
            observe(moments, bounds, ratings[i], math.nan)
            # Scales start at 1 or below, even if nobody has yet given so low a rating.
            ends = bounds[0] + bounds[1] if len(bounds) else min(moments[LOW], 1.0) + moments[HIGH]
            disliked[i] = ratings[i] < ends / 2 and (len(bounds) > 0 or ratings[i] < moments[MEAN])
    return disliked
