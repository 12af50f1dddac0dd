"""Open windows as cells in a pool: found by a chained hash table, and closed in order by a heap.

Time is counted in windows. A key is known by a serial number, so cells that outlive an eviction do no harm.
"""

from typing import NamedTuple

import numpy as np

from streamd.engine.deadlines import DUE, ITEM, TIE, rise, sink
from streamd.learn.compiled import Flags, Floats, Int32s, Ints, compiled, inlined

COUNT, SUM, MIN, MAX, LAST, LAST_AT = STATISTICS = range(6)  # what a cell holds of each source
MEAN = len(STATISTICS)
SERIAL, WINDOW, ROW, EVENTS = range(4)  # the columns of `cells`
EMPTY_RUN = 1  # the columns of `owners` are SERIAL and this
OPEN, USED, CLOSED_BEFORE, SERIALS, LATE, DROPPED, EMITTED = TOTALS = range(7)  # the places in `totals`

EMPTY_WINDOWS = 200_000
"""Shared among all keys, so that no leap in time brings much more than this many empty windows."""
FEWEST_EMPTY, MOST_EMPTY = 3, 1440
"""The bounds on each key's share: how many empty windows in a row it is given before it counts as retired."""


class Pool(NamedTuple):
    heap: Ints
    """An entry (window, serial, cell) for each open cell. The entries after those name the free cells."""
    cells: Ints
    statistics: Floats
    """(cells, sources, STATISTICS)."""
    owners: Ints
    held: Floats
    """(keys, sources, 2): the last reading in a closed window, and when it expires."""
    totals: Ints
    buckets: Int32s
    """The first cell of each chain, plus 1."""
    chains: Int32s
    """The next cell in the chain, plus 1."""


@inlined
def _bucket(serial: int, window: int, size: int) -> int:
    return (serial + window * 1_000_003) & (size - 1)


@compiled
def link(pool: Pool) -> None:
    """Fill an empty hash table."""
    for at in range(pool.totals[OPEN]):
        bucket, cell = _bucket(pool.heap[at, TIE], pool.heap[at, DUE], len(pool.buckets)), pool.heap[at, ITEM]
        pool.chains[cell], pool.buckets[bucket] = pool.buckets[bucket], cell + 1


@compiled
def _cell(pool: Pool, row: int, window: int) -> int:
    """The cell of a key's window, opened if need be. One must be free."""
    heap, cells, statistics, owners, _, totals, buckets, chains = pool
    serial = owners[row, SERIAL]
    bucket = _bucket(serial, window, len(buckets))
    cell: int = buckets[bucket] - 1
    while cell >= 0:
        if cells[cell, SERIAL] == serial and cells[cell, WINDOW] == window:
            return cell
        cell = chains[cell] - 1
    at = totals[OPEN]
    if at == totals[USED]:
        heap[at, ITEM] = at
        totals[USED] += 1
    cell, heap[at, DUE], heap[at, TIE] = heap[at, ITEM], window, serial
    rise(heap, at)
    totals[OPEN] += 1
    chains[cell], buckets[bucket] = buckets[bucket], cell + 1
    cells[cell, SERIAL], cells[cell, WINDOW], cells[cell, ROW], cells[cell, EVENTS] = serial, window, row, 0
    for source in range(statistics.shape[1]):
        statistics[cell, source, COUNT] = statistics[cell, source, SUM] = 0.0
    return int(cell)


@compiled
def close(
    pool: Pool, columns: Ints, width: int, hold: int, fill_before: int, out: Ints, vectors: Floats, n: int
) -> int:
    """Close what is due, adding (row, start) to `out` and the values to `vectors` from place n, while there is room.

    `columns` holds each one's (source, aggregate). Empty windows are made only before `fill_before`. Gives the new n.
    """
    heap, cells, statistics, owners, held, totals, buckets, chains = pool
    while totals[OPEN] and heap[0, DUE] < totals[CLOSED_BEFORE] and n < len(out):
        window, serial, cell = heap[0, DUE], heap[0, TIE], heap[0, ITEM]
        totals[OPEN] -= 1
        for column in range(3):
            heap[0, column], heap[totals[OPEN], column] = heap[totals[OPEN], column], heap[0, column]
        sink(heap, totals[OPEN])
        bucket = _bucket(serial, window, len(buckets))
        before = buckets[bucket] - 1
        if before == cell:
            buckets[bucket] = chains[cell]
        else:
            while chains[before] - 1 != cell:
                before = chains[before] - 1
            chains[before] = chains[cell]

        row, events = cells[cell, ROW], cells[cell, EVENTS]
        if owners[row, SERIAL] != serial:
            totals[DROPPED] += events
            continue
        if not events and window >= fill_before:
            continue
        start, useful = window * width, False
        for column in range(len(columns)):
            source, aggregate, value = columns[column, 0], columns[column, 1], np.nan
            if source < 0:
                value = float(events)
            elif aggregate in (COUNT, SUM):
                value = statistics[cell, source, aggregate]
            elif statistics[cell, source, COUNT]:
                value = statistics[cell, source, SUM if aggregate == MEAN else aggregate]
                value /= statistics[cell, source, COUNT] if aggregate == MEAN else 1.0
                if hold:
                    held[row, source, 0] = statistics[cell, source, LAST]
                    held[row, source, 1] = statistics[cell, source, LAST_AT] + hold
            elif hold and start < held[row, source, 1]:
                value = held[row, source, 0]
            vectors[n, column] = value
            useful |= not np.isnan(value)
        if useful:
            out[n, 0], out[n, 1] = row, start
            n += 1
            totals[EMITTED] += 1
            owners[row, EMPTY_RUN] = 0 if events else owners[row, EMPTY_RUN] + 1
            share = EMPTY_WINDOWS // min(totals[SERIALS], len(owners))
            if owners[row, EMPTY_RUN] < min(max(share, FEWEST_EMPTY), MOST_EMPTY):
                _cell(pool, row, window + 1)  # so that it closes even if nothing arrives
    return n


@inlined
def needs_tidying(totals: Ints, capacity: int) -> bool:
    """The pool is full, or mostly free cells that would be saved for nothing."""
    return bool(totals[OPEN] == capacity or totals[USED] > 4 * totals[OPEN] + 4096)


@compiled
def gather(
    pool: Pool,
    rows: Ints,
    fresh: Flags,
    times: Ints,
    numbers: Floats,
    sources: Ints,
    width: int,
    periods: Ints,
    at: int,
) -> int:
    """Add events from place `at`, until a window is due or the pool needs tidying. Gives the next event's place.

    Event i's numbers belong to the sources from `sources[i]` on, or to none if that is -1.
    """
    heap, cells, statistics, owners, held, totals, _, _ = pool
    for i in range(at, len(rows)):
        if (totals[OPEN] and heap[0, DUE] < totals[CLOSED_BEFORE]) or needs_tidying(totals, len(heap)):
            return i
        row, window = rows[i], times[i] // width
        if fresh[i] or not owners[row, SERIAL]:
            totals[SERIALS] += 1
            owners[row, SERIAL], owners[row, EMPTY_RUN] = totals[SERIALS], 0
            for source in range(held.shape[1]):
                held[row, source, 1] = -np.inf
        if window < totals[CLOSED_BEFORE]:
            totals[LATE] += 1
        else:
            cell = _cell(pool, row, window)
            cells[cell, EVENTS] += 1
            for column in range(numbers.shape[1] if sources[i] >= 0 else 0):
                source, value = sources[i] + column, numbers[i, column]
                if np.isnan(value):
                    continue
                first = not statistics[cell, source, COUNT]
                statistics[cell, source, COUNT] += 1
                statistics[cell, source, SUM] += value
                if first or value < statistics[cell, source, MIN]:
                    statistics[cell, source, MIN] = value
                if first or value > statistics[cell, source, MAX]:
                    statistics[cell, source, MAX] = value
                if first or times[i] >= statistics[cell, source, LAST_AT]:
                    statistics[cell, source, LAST], statistics[cell, source, LAST_AT] = value, times[i]
        totals[CLOSED_BEFORE] = max(totals[CLOSED_BEFORE], periods[i])
    return len(rows)


@compiled
def run(
    pool: Pool,
    columns: Ints,
    width: int,
    hold: int,
    fill_before: int,
    out: Ints,
    vectors: Floats,
    rows: Ints,
    fresh: Flags,
    times: Ints,
    numbers: Floats,
    sources: Ints,
    periods: Ints,
    at: int,
) -> tuple[int, int]:
    """Close and gather in turn, until the events end, `out` is full or the pool needs tidying.

    Gives the next event's place and the number of windows closed. The last column of `out` is how many events had
    been gathered when each closed.
    """
    n = at - at  # a literal 0 would compile `close` twice
    while True:
        before, n = n, close(pool, columns, width, hold, fill_before, out, vectors, n)
        for closed in range(before, n):
            out[closed, 2] = at
        if at == len(rows) or n == len(out) or needs_tidying(pool.totals, len(pool.heap)):
            return at, n
        at = gather(pool, rows, fresh, times, numbers, sources, width, periods, at)
