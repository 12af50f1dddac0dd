"""The bounded sample that refits learn from."""

import numpy as np

from streamd.compiled import Floats, compiled
from streamd.events.texts import mix
from streamd.state import Labels, Store

MOST_ROWS = 4096
_COPIES = 7
"""Of the sample, that a refit works on."""
_FADE = 8
"""After a refit, the events before it count for this many times less."""


class Sample:
    """A reservoir in which the past counts for less after each refit.

    So a refit sees events from the whole of its interval, however long that is, and older ones fade away. While
    intervals are shorter than the reservoir, it simply holds the latest events.
    """

    def __init__(self, store: Store, features: Labels, least: int) -> None:
        copies = _COPIES * np.float64().itemsize * features.used
        self._places = store.rows("events sampled", share=1, least=least, most=MOST_ROWS, overhead=copies)
        self.rows: Floats = store.array("rows", self._places, features)
        store.attributes(self, events=int, weight=int)
        self.events = 0
        self.weight = 0
        """How many events the reservoir stands for."""

    def add(self, numbers: Floats) -> None:
        self._places.use(_add(self.rows, self._places.used, self.events, self.weight, numbers))
        self.events += len(numbers)
        self.weight += len(numbers)

    def draw(self) -> Floats:
        """A copy of the rows, for a refit."""
        self.weight //= _FADE
        return self.rows[: self._places.used].copy()


@compiled
def _add(rows: Floats, used: int, events: int, weight: int, numbers: Floats) -> int:
    for i in range(len(numbers)):
        if used < len(rows):
            slot, used = used, used + 1
        elif weight + i < len(rows):
            slot = (events + i) % len(rows)
        else:
            slot = int(np.int64(mix(np.uint64(events + i)) >> np.uint64(1))) % (weight + i + 1)
        if slot < len(rows):
            for j in range(rows.shape[1]):
                rows[slot, j] = numbers[i, j]
    return used
