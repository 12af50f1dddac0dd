"""A list of any length for each user or item, with all of them in one pool of slots.

A list lies in a block. A block that changes size moves to the end of the pool, and gaps are closed when they add up.
When the pool is full, the blocks that were touched least recently are given up whole. Unused slots are zero.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from streamd.compiled import Array, Int32s, Ints, compiled, inlined
from streamd.state import Rows, State, Store

SMALLEST = 4
"""No block has fewer slots."""
POOL_PARTS = 4
"""No list is let past one of this many parts of the pool, so that it can always move to a larger block."""
_CLOCK_BITS = 32
_CLOCK = (1 << _CLOCK_BITS) - 1  # `touched` wraps round
_STEPS_PER_E = 128  # ages are compared by their logarithm, in this many steps for each factor of e
_CROWDED, _RELIEVED = 15 / 16, 7 / 8  # of the pool: past the first, blocks are evicted down to the second, many at once
_SLACK, _LEAST_SLACK = 3 / 2, 4096  # gaps are closed once they are half of what is live, and worth a pass over it

_allocating = partial(compiled, _nrt=True)  # even when called from an `uncounted` loop


class Pool(NamedTuple):
    """The arrays of `Blocks`, for kernels."""

    blocks: Array
    """By owner: `size` slots from `start`, of which `length` are filled."""
    totals: Array
    words: Int32s
    """The slots, whatever their fields, for moving them."""
    width: int
    """Of a slot, in words."""


class Blocks:
    """`slots` is a table along `places`, in the same scope of the store."""

    def __init__(self, store: Store, owners: Rows, places: Rows, slots: Array) -> None:
        self._owners, self._places = owners, places
        self.pool = Pool(
            store.table("blocks", owners, start=np.int32, size=np.int32, length=np.int32, touched=np.uint32),
            store.table("totals", 1, **dict.fromkeys(("used", "live", "clock", "owners", "evicted"), np.int64)),
            slots.view(np.int32),
            slots.itemsize // np.int32().itemsize,
        )
        places.worth = _freshness
        owners.on_clear.append(partial(_release_all, self.pool))
        store.on_restore(self._mend)

    @property
    def evicted(self) -> int:
        """Blocks given up to make room."""
        return int(self.pool.totals["evicted"][0])

    def settle(self) -> None:
        """After a kernel has resized blocks, tell the store which slots are in use."""
        self._places.used = int(self.pool.totals["used"][0])

    def _mend(self) -> None:
        """If less `memory` has cost some owners or slots, keep the blocks that are still whole."""
        moved, blocks, totals = self._places.moved, self.pool.blocks[: self._owners.used], self.pool.totals[0]
        if moved is None and self._owners.moved is None:
            return
        if moved is not None:
            held = np.flatnonzero(blocks["size"])
            first, last = moved[blocks["start"][held]], moved[blocks["start"][held] + blocks["size"][held] - 1]
            blocks["start"][held] = first
            blocks[lost := held[(first < 0) | (last < 0)]] = 0
            totals["evicted"] += len(lost)
        totals["used"], totals["live"], totals["owners"] = self._places.used, blocks["size"].sum(), len(blocks)
        _close_gaps(self.pool)
        self.settle()


def _freshness(stored: State) -> Ints:
    """For each stored slot: 0 in a gap, and otherwise more, the later its block was touched."""
    blocks, totals = stored["blocks"], stored["totals"]
    worth = (_CLOCK + 1 - ((totals["clock"] - blocks["touched"]) & _CLOCK)) * (blocks["size"] > 0)
    steps = np.zeros(totals["used"][0] + 1, np.int64)
    np.add.at(steps, blocks["start"], worth)
    np.add.at(steps, blocks["start"] + blocks["size"], -worth)
    return steps[:-1].cumsum()


@inlined
def touch(pool: Pool, owner: int) -> None:
    pool.totals[0]["clock"] += 1
    pool.blocks[owner]["touched"] = pool.totals[0]["clock"] & _CLOCK


@inlined
def _words(pool: Pool, start: int, slots: int) -> Int32s:
    return pool.words[start * pool.width : (start + slots) * pool.width]


@inlined
def _move(pool: Pool, source: int, target: int, slots: int) -> None:
    old, new = _words(pool, source, slots), _words(pool, target, slots)
    for word in range(len(old) if source != target else 0):
        new[word] = old[word]


@inlined
def _wipe(pool: Pool, start: int, stop: int) -> None:
    words = _words(pool, start, stop - start)
    for word in range(len(words)):
        words[word] = 0


@compiled
def release(pool: Pool, owner: int) -> None:
    block = pool.blocks[owner]
    _wipe(pool, block["start"], block["start"] + block["size"])
    pool.totals[0]["live"] -= block["size"]
    block["start"] = block["size"] = block["length"] = block["touched"] = 0


@compiled
def _release_all(pool: Pool, owners: Ints) -> None:
    for owner in owners:
        release(pool, owner)


@_allocating
def _evict(pool: Pool, excess: int, spared: int) -> None:
    """Release the blocks touched least recently, to free at least `excess` slots."""
    totals, by_age = pool.totals[0], np.zeros(_CLOCK_BITS * _STEPS_PER_E, np.int64)
    cutoff = len(by_age)
    for releasing in (False, True):
        for owner in range(totals["owners"]):
            block = pool.blocks[owner]
            if block["size"] and owner != spared:
                age = int(_STEPS_PER_E * math.log1p((totals["clock"] - block["touched"]) & _CLOCK))
                if not releasing:
                    by_age[age] += block["size"]
                elif age >= cutoff:
                    release(pool, owner)
                    totals["evicted"] += 1
        while excess > 0 and cutoff > 0:
            cutoff -= 1
            excess -= by_age[cutoff]


@_allocating
def _close_gaps(pool: Pool) -> None:
    totals, end = pool.totals[0], 0
    in_order = np.full(totals["used"] // SMALLEST + 1, -1, np.int32)
    for owner in range(totals["owners"]):
        if pool.blocks[owner]["size"]:
            in_order[pool.blocks[owner]["start"] // SMALLEST] = owner
    for owner in in_order:
        if owner >= 0:
            block = pool.blocks[owner]
            _move(pool, block["start"], end, block["size"])
            block["start"] = end
            end += block["size"]
    _wipe(pool, end, totals["used"])
    totals["used"] = end


@_allocating
def grow(pool: Pool, owner: int, size: int) -> None:
    """Move the owner's slots to a block of `size`, which is at most a third of the pool. Any other block may move."""
    totals, block, room = pool.totals[0], pool.blocks[owner], len(pool.words) // pool.width
    full = totals["used"] + size > room
    if full and totals["live"] + size > int(room * _CROWDED):
        _evict(pool, totals["live"] + size - int(room * _RELIEVED), owner)
    if full or totals["used"] > int(totals["live"] * _SLACK) + max(_LEAST_SLACK, totals["owners"]):
        _close_gaps(pool)
    length = block["length"]
    _move(pool, block["start"], totals["used"], block["size"])
    release(pool, owner)
    block["start"], block["size"], block["length"] = totals["used"], size, length
    totals["used"] += size
    totals["live"] += size
    totals["owners"] = max(totals["owners"], owner + 1)
    touch(pool, owner)
