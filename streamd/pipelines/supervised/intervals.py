"""A 90% interval round any model's prediction, from the errors of the predictions that were served.

Each end is a multiple of the row's usual error. A miss widens it, and a hit narrows it by a nineteenth as much, so it
settles where 5% of targets fall beyond it (Gibbs and Candès, 2021).
Low and high predictions have multiples of their own.
"""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from streamd.compiled import Array, Floats, Ints, uncounted
from streamd.learn.supervised.learner import Examples
from streamd.learn.supervised.scaling import LARGEST, clip
from streamd.state import Field, Rows, Store

TAIL = 0.05
BANDS = 5
"""Of the prediction, each as wide as its mean deviation."""
NORMAL = 3.1
"""A normal error's 95th percentile, over the geometric mean of its size."""
NARROWEST = 0.01
STEP = 0.05
"""The share by which a miss widens an end, once its band has settled."""
FIRST_STEP, SETTLING = 2, 25
"""Until then it is the first over √(count + the second), so that a poor start is soon left behind."""
ERROR_MEMORY, PREDICTION_MEMORY = 100, 1000
FARTHEST = 20
"""No prediction moves the bands by more than one that is this many mean deviations out."""


class Intervals:
    def __init__(self, store: Store, keys: Rows) -> None:
        """The usual error is a geometric mean, which an absurd target hardly moves."""
        self._rows = store.table("rows", keys, count=np.int64, log_error=float, centre=float, deviation=float)
        self._bands = store.table(
            "bands", BANDS, count=np.int64, below=Field(float, NORMAL), above=Field(float, NORMAL)
        )

    def bound(self, examples: Examples, served: Array) -> None:
        """Fill in `lower` and `upper` round each `prediction`, before its target is learned."""
        _bound(self._rows, self._bands, examples.rows, examples.targets, served)

    def merge(self, shards: Sequence[Self]) -> None:
        busiest = max(shards, key=lambda shard: int(shard._rows["count"][0]))
        self._rows[0], self._bands[:] = busiest._rows[0], busiest._bands


@uncounted
def _bound(usuals: Array, bands: Array, rows: Ints, targets: Floats, served: Array) -> None:
    for i in range(len(rows)):
        usual, answer, h = usuals[rows[i]], served[i], served[i]["prediction"]
        if math.isnan(h):
            answer["lower"] = answer["upper"] = h
            continue
        size = math.exp(usual["log_error"]) if usual["count"] else 0.0
        z = (h - usual["centre"]) / usual["deviation"] if usual["deviation"] else 0.0
        band = bands[int(clip(z, BANDS // 2) + BANDS / 2)]
        answer["lower"], answer["upper"] = h - size * band["below"], h + size * band["above"]
        y = targets[i]
        if math.isnan(y):
            continue
        if usual["count"]:
            band["count"] += 1
            step = max(STEP, FIRST_STEP / math.sqrt(band["count"] + SETTLING))
            band["below"] = max(band["below"] * (1 + step * ((y < answer["lower"]) - TAIL)), NARROWEST)
            band["above"] = max(band["above"] * (1 + step * ((y > answer["upper"]) - TAIL)), NARROWEST)
        if y != h:
            usual["count"] += 1
            log_error = math.log(min(abs(y - h), LARGEST))
            usual["log_error"] += (log_error - usual["log_error"]) / min(usual["count"], ERROR_MEMORY)
            share, gap = 1 / min(usual["count"], PREDICTION_MEMORY), h - usual["centre"]
            if usual["deviation"]:
                gap = clip(gap, FARTHEST * usual["deviation"])
            usual["centre"] += share * gap
            usual["deviation"] += share * (abs(gap) - usual["deviation"]) * (usual["count"] > 1)
