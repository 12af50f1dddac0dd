"""The scale that ratings are on, learned so that no absurd rating can distort it."""

import math

import numpy as np

from streamd.compiled import Array, Flags, Floats, compiled, inlined
from streamd.learn.recommender.rows import Record
from streamd.state import Field, Store

WARM_UP = 16
"""Until there are this many ratings, all are kept, and the scale is worked out afresh from them."""
LARGEST = 1e30
"""Ratings are cut to this size, which a float32 holds."""
RATING_BITS = 8
"""A history remembers a rating to this many significant bits, so two that differ by less may be the same."""
_SPREADS, _CENTRES, _FIRST_REACH = 10, 4, 10.0
"""A rating is absurd if it is farther from the centre than both these multiples, or than the last if all are 0."""
_LEAST_TO_GRADE = 3
"""Of two ratings, either could be the absurd one."""


class RatingScale:
    """The mean, variance and range of the ratings. A rating far outside them counts as merely extreme."""

    def __init__(self, store: Store, bounds: tuple[float, float] | None = None) -> None:
        summary = dict.fromkeys(("count", "mean", "variance", "low", "high"), np.float64)
        self.moments = store.table("moments", 1, **summary, first=Field(np.float64, shape=WARM_UP))
        self.bounds: Floats = np.array(bounds or (), np.float64)
        """The lowest and highest rating if they are known, and otherwise empty."""

    def dislikes(self, ratings: Floats) -> Flags:
        """Learn the ratings, and mark each that is below both their mean and the middle of the scale."""
        return _dislikes(self.moments, self.bounds, ratings)


@inlined
def _reach(centre: float, spread: float) -> float:
    return max(_SPREADS * spread, _CENTRES * abs(centre)) or _FIRST_REACH


@inlined
def tame(moments: Record, bounds: Floats, rating: float) -> float:
    """The rating, pulled in if it is absurd."""
    rating = min(max(rating, -LARGEST), LARGEST)
    if len(bounds):
        return min(max(rating, bounds[0]), bounds[1])
    reach = _reach(moments["mean"], math.sqrt(moments["variance"]))
    return min(max(rating, moments["mean"] - reach), moments["mean"] + reach)


@inlined
def graded(moments: Record, bounds: Floats, rating: float) -> float:
    """The rating to judge a prediction by; NaN until there are enough others to tell an absurd one."""
    return tame(moments, bounds, rating) if moments["count"] >= _LEAST_TO_GRADE else math.nan


@inlined
def clip(moments: Record, bounds: Floats, rating: float) -> float:
    """A prediction, kept on the scale."""
    low, high = (bounds[0], bounds[1]) if len(bounds) else (moments["low"], moments["high"])
    return min(max(rating, low), high)


@inlined
def _add(moments: Record, rating: float) -> None:
    moments["count"] += 1
    step = rating - moments["mean"]
    moments["mean"] += step / moments["count"]
    moments["variance"] += (step * (rating - moments["mean"]) - moments["variance"]) / moments["count"]


@compiled
def _start_over(moments: Record, bounds: Floats, rating: float, replaced: float) -> None:
    """Work the scale out from the first ratings, counting as the median any that lies far outside their quartiles."""
    first = moments["first"]
    count = at = int(moments["count"])
    for other in range(count):
        if abs(first[other] - replaced) <= abs(replaced) / (1 << (RATING_BITS - 1)):
            at = other
    count += at == count
    first[at] = rating
    for end in range(count - 1, 0, -1):
        for at in range(end):
            if first[at] > first[at + 1]:
                first[at], first[at + 1] = first[at + 1], first[at]
    median = first[count // 2]
    reach = _reach(median, first[count - 1 - (count + 1) // 4] - first[(count + 1) // 4])
    moments["count"] = moments["mean"] = moments["variance"] = 0.0
    moments["low"] = moments["high"] = median
    for at in range(count):
        value = first[at] if len(bounds) or abs(first[at] - median) <= reach else median
        _add(moments, value)
        moments["low"], moments["high"] = min(moments["low"], value), max(moments["high"], value)


@compiled
def observe(moments: Record, bounds: Floats, rating: float, replaced: float) -> None:
    """Add a rating, in place of the earlier one `replaced` unless that is NaN."""
    if moments["count"] < WARM_UP:
        _start_over(moments, bounds, min(max(rating, -LARGEST), LARGEST), replaced)
        return
    tamed = tame(moments, bounds, rating)
    if tamed == rating:
        moments["low"], moments["high"] = min(moments["low"], rating), max(moments["high"], rating)
    if math.isnan(replaced):
        _add(moments, tamed)
    else:
        old, mean = tame(moments, bounds, replaced), moments["mean"]
        step = (tamed - old) / moments["count"]
        moments["mean"] += step
        moments["variance"] = max(0.0, moments["variance"] + step * (tamed - moments["mean"] + old - mean))


@compiled
def _dislikes(table: Array, bounds: Floats, ratings: Floats) -> Flags:
    moments, disliked = table[0], np.zeros(len(ratings), np.bool_)
    for i in range(len(ratings)):
        if not math.isnan(ratings[i]):
            observe(moments, bounds, ratings[i], math.nan)
            # Scales start at 1 or below, even if nobody has yet given so low a rating.
            ends = bounds[0] + bounds[1] if len(bounds) else min(moments["low"], 1.0) + moments["high"]
            disliked[i] = ratings[i] < ends / 2 and (len(bounds) > 0 or ratings[i] < moments["mean"])
    return disliked
