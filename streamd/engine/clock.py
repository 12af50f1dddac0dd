"""Event time: one watermark per task, which neither a wrong timestamp nor a fast partition can drag forward."""

from collections.abc import Collection

import numpy as np

from streamd.events.batch import NO_TIME, Events
from streamd.learn.compiled import Flags, Ints, compiled
from streamd.learn.state import Stateful

LEAP = 60_000
"""A step longer than this many milliseconds, and than `WITNESSES` usual steps, is a leap."""
WITNESSES = 16
"""How many events in a row must agree on a leap. Two must agree on an ordinary step."""

_TIME, _PREVIOUS, _STEP, _LEAP_TO, _WITNESSED = range(5)  # the columns of `partitions`


class Clock(Stateful):
    """The watermark is the least time of the active partitions, less `grace`. It never goes back."""

    saved = ("partitions", "watermark", "idle")

    def __init__(self, grace: int) -> None:
        self._grace = grace
        self.partitions: Ints = np.zeros((0, 5), np.int64)
        self.watermark = NO_TIME
        self.idle = 0
        """Milliseconds ticked since the last event."""

    def observe(self, events: Events, active: Collection[int]) -> Ints:
        """The watermark after each event. `active` names the partitions that may still send older events."""
        size = max(int(events.partition.max()), *active, len(self.partitions) - 1) + 1
        if size > len(self.partitions):
            self.partitions = np.pad(self.partitions, ((0, size - len(self.partitions)), (0, 0)))
        waited_for = np.zeros(size, np.bool_)
        waited_for[list(active)] = waited_for[events.partition] = True
        watermarks = _observe(self.partitions, waited_for, events.partition, events.time, self.watermark, self._grace)
        self.watermark, self.idle = int(watermarks[-1]), 0
        return watermarks

    def tick(self, elapsed: int) -> None:
        """Time has passed, and no partition holds an unread event."""
        time, previous, _, leap_to, witnessed = self.partitions.T
        # No second witness is coming: believe an ordinary last step, and a topic's first few events.
        believed = np.where(witnessed == 0, np.maximum(time, previous), np.where(time == NO_TIME, leap_to, time))
        if (latest := int(believed.max(initial=NO_TIME))) != NO_TIME:
            self.idle += elapsed
            self.watermark = max(self.watermark, latest + self.idle - self._grace)


@compiled
def _observe(partitions: Ints, waited_for: Flags, partition: Ints, times: Ints, watermark: int, grace: int) -> Ints:
    watermarks = np.empty(len(times), np.int64)
    for i in range(len(times)):
        p, time = partition[i], times[i]
        before = agreed = partitions[p, _TIME]
        if time - max(before, watermark + grace) <= max(LEAP, WITNESSES * partitions[p, _STEP]):
            agreed = min(time, partitions[p, _PREVIOUS])
            partitions[p, _WITNESSED] = 0
            if agreed > before != NO_TIME:
                partitions[p, _STEP] += (agreed - before - partitions[p, _STEP]) // 8
        else:
            partitions[p, _LEAP_TO] = min(time, partitions[p, _LEAP_TO]) if partitions[p, _WITNESSED] else time
            partitions[p, _WITNESSED] += 1
            if partitions[p, _WITNESSED] == WITNESSES:
                agreed = max(partitions[p, _LEAP_TO], min(time, partitions[p, _PREVIOUS]))
                partitions[p, _STEP] = (agreed - partitions[p, _LEAP_TO]) // WITNESSES
                partitions[p, _WITNESSED] = 0
        partitions[p, _PREVIOUS] = time
        if agreed > before:
            partitions[p, _TIME] = agreed
        if agreed > before or i == 0:
            least = partitions[p, _TIME]
            for other in range(len(partitions)):
                if waited_for[other]:
                    least = min(least, partitions[other, _TIME])
            watermark = max(watermark, least - grace)
        watermarks[i] = watermark
    return watermarks
