"""Recent quality, of the model and of a naive baseline."""

import math

import numpy as np

from streamd.compiled import Array, Floats, compiled
from streamd.engine.model import Measure
from streamd.learn.recommender.ratings import BASELINE, GRADED, PREDICTED
from streamd.state import Store

MEMORY, LEAST_SAMPLES = 100_000, 1000
"""Evidence fades by a factor of e over this many events, or over this many samples if that is longer."""
TOP = 10
"""A hit is an item that was in its user's list of this many."""
LEAST_GAP, WIDEST_GAP, EVENTS_PER_GAP = 8, 4096, 128
"""The events between two samples: few at first, so that there is soon a figure, and more as the events add up."""
ITEMS_PER_EVENT = 16
"""A sample scores every item, so the gap is also wide enough for that to cost no more items an event than this."""


class Quality:
    """RMSE beside that of the mean rating, and hit@10 beside that of the most popular items."""

    def __init__(self, store: Store) -> None:
        sums = dict.fromkeys(("weight", "model", "baseline"), np.float64)
        self._errors, self._hits = store.table("errors", 1, **sums), store.table("hits", 1, **sums)
        store.attributes(self, events=int, next_sample=int)
        self.events = 0
        self.next_sample = LEAST_GAP
        """How many events come before the next one for which lists are made and checked."""

    def add_events(self, said: Floats) -> None:
        """`said` is what `Holdings.learn` gave."""
        self.events += len(said)
        _add_errors(self._errors, said)

    def add_sample(self, hit: bool, baseline_hit: bool, items: int, rarity: int) -> None:
        gap = max(min(self.events // EVENTS_PER_GAP, WIDEST_GAP), items // ITEMS_PER_EVENT, LEAST_GAP) * rarity
        kept = math.exp(-gap / max(MEMORY, LEAST_SAMPLES * gap))
        for name, count in (("weight", 1), ("model", hit), ("baseline", baseline_hit)):
            self._hits[name] = kept * self._hits[name] + gap * count
        self.next_sample += gap

    def hit_rate(self) -> Measure:
        weight, model, baseline = self._hits[0].tolist()
        return Measure(model / weight, baseline / weight) if weight else Measure(None)

    def rmse(self) -> Measure:
        weight, model, baseline = self._errors[0].tolist()
        return Measure(math.sqrt(model / weight), math.sqrt(baseline / weight)) if weight else Measure(None)


@compiled
def _add_errors(table: Array, said: Floats) -> None:
    errors = table[0]
    for i in range(len(said)):
        if not math.isnan(said[i, GRADED] - said[i, PREDICTED]):
            errors["weight"] += 1 - errors["weight"] / MEMORY
            errors["model"] += (said[i, GRADED] - said[i, PREDICTED]) ** 2 - errors["model"] / MEMORY
            errors["baseline"] += (said[i, GRADED] - said[i, BASELINE]) ** 2 - errors["baseline"] / MEMORY
