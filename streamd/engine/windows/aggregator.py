"""Gathers raw events by key and window, and gives each window's vector once the watermark has passed its end."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamd.engine.deadlines import DUE, ITEM, assign_span, nameable_spans
from streamd.engine.keys import BYTES_PER_KEY, KeyTable
from streamd.engine.model import EVENTS
from streamd.engine.windows import kernels
from streamd.engine.windows.kernels import CLOSED_BEFORE, DROPPED, EMITTED, LATE, OPEN, SERIALS, USED, Pool
from streamd.engine.windows.settings import Column, WindowedSettings, sources
from streamd.events.batch import NO_TIME, Events
from streamd.learn.compiled import Array, Flags, Ints
from streamd.learn.state import State, Stateful

PIECE = 65_536
"""The most windows given at once."""
CELLS_PER_KEY = 4
LAST_GAP = 60
"""At the end of a replay, a window this many after the one before it is a stray, and the gap is not filled."""

_CODES = {"count": kernels.COUNT, "mean": kernels.MEAN, "sum": kernels.SUM, "min": kernels.MIN, "max": kernels.MAX}
_NEVER = 2**62


class Closed(NamedTuple):
    events: Events
    """One per window, by start and then by when the key first appeared. NaN where a column has no value."""
    watermarks: Ints
    """The watermark that closed each."""
    partial: Flags
    """A replay ended in this window, so its counts and sums may be short."""


class _Cells(Stateful):
    per_row = ("heap", "cells", "statistics")

    def __init__(self, capacity: int, sources: int) -> None:
        self.heap = np.zeros((capacity, 3), np.int64)
        self.cells = np.zeros((capacity, 4), np.int64)
        self.statistics = np.zeros((capacity, sources, len(kernels.STATISTICS)))


class _Owners(Stateful):
    per_row = ("owners", "held")

    def __init__(self, capacity: int, sources: int) -> None:
        self.owners = np.zeros((capacity, 2), np.int64)
        self.held = np.zeros((capacity, sources, 2))


class Windows(Stateful):
    """Each method that gives windows is a generator, which must be run to its end.

    A key that has had a window goes on getting empty ones for a while, if they say anything: counts and sums are
    then 0, and readings are held. When `memory` is full, the least recently seen key gives way to a new one, and the
    windows furthest ahead give way to nearer ones; their events are counted as dropped.
    """

    saved = ("keys", "cells", "owners", "totals", "partition")

    def __init__(self, settings: WindowedSettings, columns: Sequence[Column], memory: int) -> None:
        assert settings.window
        names = sources(columns)
        self._width, self._pivot = settings.window, settings.pivot
        self._hold = settings.pivot.hold if settings.pivot else 0
        self._keyed = bool(settings.inputs()[EVENTS].schema.key)
        self._per_partition = settings.task_per_partition
        self._columns = np.array([(-1 if name is None else names.index(name), _CODES[how]) for name, how in columns])
        self._additive = any(column.aggregate in ("count", "sum") for column in columns)
        self._readings = KeyTable(len(names) + 1)
        if settings.pivot:
            self._readings.assign(pa.array(names, pa.string()))

        held = len(names) if settings.pivot else 0
        cell_bytes = 64 + 8 * len(kernels.STATISTICS) * len(names)
        keys = max(memory // (BYTES_PER_KEY + 16 + 16 * held + CELLS_PER_KEY * cell_bytes), 1)
        capacity = min(CELLS_PER_KEY * keys, 2**30)
        self.keys, self.cells, self.owners = KeyTable(keys), _Cells(capacity, len(names)), _Owners(keys, held)
        self.totals = np.zeros(len(kernels.TOTALS), np.int64)
        self.totals[CLOSED_BEFORE] = -_NEVER
        self.partition = 0
        """Tells apart the windows of tasks that each read one partition."""
        self._pool = Pool(
            self.cells.heap,
            self.cells.cells,
            self.cells.statistics,
            self.owners.owners,
            self.owners.held,
            self.totals,
            np.zeros(1 << min(capacity.bit_length() - 1, 21), np.int32),
            np.zeros(capacity, np.int32),
        )

    @property
    def open(self) -> int:
        return int(self.totals[OPEN])

    def counts(self) -> dict[str, int]:
        late, dropped, emitted = self.totals[[LATE, DROPPED, EMITTED]].tolist()
        return {"late_events": late, "dropped_events": dropped, "windows": emitted}

    def add(self, events: Events, watermarks: Ints) -> Iterator[Closed]:
        """Gather at least one event, given the watermark after each."""
        if self._per_partition:
            self.partition = int(events.partition[0])
        first = self._readings.find(events.texts[self._pivot.name]) if self._pivot else np.zeros_like(watermarks)
        periods = np.where(watermarks == NO_TIME, -_NEVER, watermarks // self._width)
        for start, stop in nameable_spans(self.keys, events, periods, self.totals[CLOSED_BEFORE]):
            rows = assign_span(self.keys, events, start, stop)
            columns = [column[start:stop] for column in (events.time, events.numbers, first, periods)]
            for windows, gathered in self._run([*rows, *columns], _NEVER):
                yield Closed(windows, watermarks[start + gathered - 1], np.zeros(len(windows), np.bool_))

    def advance(self, watermark: int) -> Iterator[Closed]:
        """Time has passed with no event."""
        if watermark != NO_TIME and watermark // self._width > self.totals[CLOSED_BEFORE]:
            self.totals[CLOSED_BEFORE] = watermark // self._width
            for windows, _ in self._run(_no_events(), _NEVER):
                yield Closed(windows, np.full(len(windows), watermark), np.zeros(len(windows), np.bool_))

    def finish(self) -> Iterator[Closed]:
        """Close every window that has an event. Events that come after, as they may in a saved replay, carry on."""
        heap = self._pool.heap[: self.open]
        filled = np.unique(heap[self._pool.cells[heap[:, ITEM], kernels.EVENTS] > 0, DUE])
        if not len(filled):
            return
        last = int(filled[np.argmax(np.diff(filled, append=_NEVER) > LAST_GAP)])
        self.totals[CLOSED_BEFORE] = _NEVER
        for windows, _ in self._run(_no_events(), last + 1):
            partial = (windows.time >= last * self._width) & self._additive
            yield Closed(windows, np.minimum(windows.time, last * self._width) + self._width, partial)
        self.totals[CLOSED_BEFORE] = last + 1

    def restore(self, state: State) -> None:
        super().restore(state)
        kernels.link(self._pool)

    def _run(self, events: list[Array], fill_before: int) -> Iterator[tuple[Events, Ints]]:
        """Pieces of closed windows, each with how many of the events had been gathered when it closed."""
        at, size, count = 0, 256, len(events[0])
        while True:
            out, vectors = np.empty((size, 3), np.int64), np.empty((size, len(self._columns)))
            shape = (self._columns, self._width, self._hold, fill_before)
            at, n = kernels.run(self._pool, *shape, out, vectors, *events, at)  # type: ignore[call-arg, arg-type]
            self.cells.rows_used = int(self.totals[USED])
            self.owners.rows_used = min(int(self.totals[SERIALS]), self.keys.capacity)
            if n:
                rows, starts, gathered = out[:n].T.copy()
                key = self.keys.texts(rows) if self._keyed else None
                places = np.full(n, self.partition), np.full(n, -1), np.zeros(n, np.int64)
                yield Events(*places, starts, vectors[:n], key), gathered
            if n == size:
                size = min(16 * size, PIECE)
            elif at < count:
                self._tidy()
            else:
                return

    def _tidy(self) -> None:
        """Move the open cells to the front of the pool, first dropping the quarter furthest ahead if it is full."""
        pool = self._pool
        entries = pool.heap[np.lexsort(pool.heap[: self.open, 1::-1].T)]  # sorted, and so still a heap
        kept = self.open * 3 // 4 if self.open == len(pool.heap) else self.open
        self.totals[DROPPED] += pool.cells[entries[kept:, ITEM], kernels.EVENTS].sum()
        for column in (pool.cells, pool.statistics):
            column[:kept] = column[entries[:kept, ITEM]]
        pool.heap[:kept] = entries[:kept]
        pool.heap[:kept, ITEM] = np.arange(kept)
        self.totals[OPEN] = self.totals[USED] = kept
        pool.buckets[:] = 0
        kernels.link(pool)


def _no_events() -> list[Array]:
    none = np.empty(0, np.int64)
    return [none, np.empty(0, np.bool_), none, np.empty((0, 0)), none, none]
