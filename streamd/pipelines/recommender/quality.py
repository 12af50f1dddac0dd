"""Recent quality, of the model and of a naive baseline."""

import math

import numpy as np

from streamd.engine.model import Measure
from streamd.learn.compiled import Floats, compiled
from streamd.learn.state import Stateful

MEMORY = 100_000
"""Evidence fades by a factor of e over this many events, or over a thousand samples if that is longer."""


class Quality(Stateful):
    """RMSE beside that of the mean rating, and hit@10 beside that of the most popular items."""

    saved = ("errors", "hits", "events", "next_sample")

    def __init__(self) -> None:
        # Each holds the weight of the evidence, then the model's sum, then the baseline's.
        self.errors: Floats = np.zeros(3)
        self.hits: Floats = np.zeros(3)
        self.events = 0
        self.next_sample = 8
        """How many events come before the next one for which lists are made and checked."""

    def add_events(self, said: Floats) -> None:
        """`said` is what `Store.learn` gave."""
        self.events += len(said)
        _add_errors(self.errors, said)

    def add_sample(self, hit: bool, baseline_hit: bool, items: int, rarity: int) -> None:
        """A sample scores every item, so the gap to the next grows with the catalogue."""
        gap = max(min(self.events // 256, 4096), items // 32, 8) * rarity
        self.hits *= math.exp(-gap / max(MEMORY, 1000 * gap))
        self.hits += gap, gap * hit, gap * baseline_hit
        self.next_sample += gap

    def hit_rate(self) -> Measure:
        weight, model, baseline = self.hits.tolist()
        return Measure(model / weight, baseline / weight) if weight else Measure(None)

    def rmse(self) -> Measure:
        weight, model, baseline = self.errors.tolist()
        return Measure(math.sqrt(model / weight), math.sqrt(baseline / weight)) if weight else Measure(None)


@compiled
def _add_errors(errors: Floats, said: Floats) -> None:
    for i in range(len(said)):
        if not math.isnan(said[i, 2] - said[i, 0]):
            errors[0] += 1 - errors[0] / MEMORY
            for side in range(2):
                errors[1 + side] += (said[i, 2] - said[i, side]) ** 2 - errors[1 + side] / MEMORY
