"""How many records make a batch. A query waits for the batch at hand, so they are smaller while queries are coming."""

import time

_BATCH_SECONDS = 0.015
"""Batches are sized to hold the event loop for about this long."""
_HASTE_SECONDS, _HASTY_PARTS = 0.1, 16
"""For this long after a query, a batch is cut into so many."""
_LEAST_PART = 256
"""Records. With fewer, most of the time would go to what every batch costs."""
_FIRST_SIZE = 64


class Queries:
    """When this instance was last asked anything."""

    def __init__(self) -> None:
        self._haste_ends = 0.0

    def note(self) -> None:
        self._haste_ends = time.monotonic() + _HASTE_SECONDS

    @property
    def are_coming(self) -> bool:
        return time.monotonic() < self._haste_ends


class Pace:
    """Of one task."""

    def __init__(self, queries: Queries) -> None:
        self._queries, self._size = queries, _FIRST_SIZE

    @property
    def batch_size(self) -> int:
        if self._queries.are_coming:
            return max(self._size // _HASTY_PARTS, min(self._size, _LEAST_PART))
        return self._size

    def note(self, records: int, cpu_seconds: float) -> None:
        """Size follows the CPU cost of a record, but grows only as fast as batches fill.

        By the wall clock, a busy machine would get small batches, and so still more work.
        """
        fits = records * _BATCH_SECONDS / max(cpu_seconds, 1e-6)
        if fits < records or fits > self._size:
            self._size = round(max(1, self._size / 2, min(fits, 2 * self._size)))
