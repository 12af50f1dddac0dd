"""For each item, the items that users liked close to it: how often just after it, and how often on either side.

An item's companions are a small hash table. It doubles as it fills, up to the item's share of all likes, so the room
goes to busy items. Where there is none, a newcomer wears the weakest companion down (Misra and Gries, 1982).
"""

from typing import NamedTuple

import numpy as np

from streamd.compiled import Array, Flags, Ints, compiled, inlined, prefetch, uncounted
from streamd.learn.recommender.blocks import POOL_PARTS, Blocks, Pool, grow, release, touch
from streamd.learn.recommender.rows import Record
from streamd.state import Field, Rows, Store

MOST_COMPANIONS = 1024
WAYS = 4
"""A companion lies in one of this many slots in a row."""
_FIRST_SIZE = 8
_SLOTS_TO_START, _SLOTS_PER_LIKE = 64, 4  # a like brings more companions than this, but most never come again
LEAST_SLOTS = 8 * _FIRST_SIZE
_GOLDEN = 0x9E3779B1  # 2³²/φ, whose multiples scatter neighbouring rows
_FAINTEST = 1e-30  # a pair fades no further, since 0 marks an empty slot


class Company(NamedTuple):
    """The arrays of `Pairs`, for kernels."""

    pool: Pool
    slots: Array
    """A slot is empty while its `together` is 0."""
    spare: Array
    """Holds a table while it is rebuilt."""


class Pairs:
    def __init__(self, store: Store, items: Rows, share: float, most: int) -> None:
        self._items, self._places = items, store.rows("pairs", share=share, least=LEAST_SLOTS, most=most)
        item = Field(np.int32, refers=items)
        slots = store.table("slots", self._places, item=item, after=np.float32, together=np.float32)
        self.blocks = Blocks(store, items, self._places, slots)
        self.arrays = Company(self.blocks.pool, slots, np.zeros(MOST_COMPANIONS, slots.dtype))
        self._hashed = True
        """Whether stored companions lie where this module looks for them."""
        store.attributes(self, _hashed=bool)
        items.on_clear.append(self._forget)
        store.on_restore(self._rehash)

    def of(self, item: int) -> Array:
        """A copy of the item's companions."""
        start, size, _, _ = self.arrays.pool.blocks[item].tolist()
        slots = self.arrays.slots[start : start + size]
        return np.compress(slots["together"] > 0, slots)

    def _forget(self, items: Ints) -> None:
        gone = np.zeros(self._items.used, np.bool_)
        gone[items] = True
        _forget(self.arrays, gone)

    def _rehash(self) -> None:
        if self._items.moved is not None or not self._hashed:
            _rehash(self.arrays)
            self._hashed = True


@inlined
def first_way(block: Record, item: int) -> int:
    """The first of the slots in which the block's owner may keep this companion."""
    return block["start"] + ((item * _GOLDEN >> 16) * WAYS & (block["size"] - 1))  # type: ignore[no-any-return]


@inlined
def expect(company: Company, owner: int, item: int) -> None:
    """The pair will soon be added. The pool is far larger than the cache, so waiting for each in turn is slow."""
    block = company.pool.blocks[owner]
    if block["size"]:
        prefetch(company.slots, first_way(block, item))
        prefetch(company.slots, first_way(block, item) + WAYS - 1)


@inlined
def _slot_for(slots: Array, block: Record, item: int) -> int:
    """The companion's own slot, or else the weakest of those that it may have."""
    first = weakest = first_way(block, item)
    own = -1
    for at in range(first, first + WAYS):
        own = at if (slots[at]["item"] == item) & (slots[at]["together"] > 0) else own
        weakest = at if slots[at]["together"] < slots[weakest]["together"] else weakest
    return weakest if own < 0 else own


@inlined
def _empty(slot: Record) -> None:
    slot["item"] = slot["after"] = slot["together"] = 0


@uncounted
def _rebuild(company: Company, owner: int, size: int) -> None:
    """Put the owner's companions in a table of `size` slots. The strongest stay, if some must go."""
    pool, slots, spare = company
    block = pool.blocks[owner]
    held = int(block["size"])
    for n in range(held):
        spare[n] = slots[block["start"] + n]
        _empty(slots[block["start"] + n])
    if size != held:
        release(pool, owner)
        grow(pool, owner, size)
    block["length"] = 0
    for n in range(held):
        if spare[n]["together"] > 0 and spare[n]["item"] >= 0:
            at = _slot_for(slots, block, spare[n]["item"])
            if spare[n]["together"] > slots[at]["together"]:
                block["length"] += slots[at]["together"] == 0
                slots[at] = spare[n]


@inlined
def make_room(company: Company, owner: int, likes: float, all_likes: float) -> None:
    """Before adding companions, fit the owner's table to them and to its likes."""
    block, room = company.pool.blocks[owner], len(company.slots)
    earned = min(_SLOTS_TO_START + _SLOTS_PER_LIKE * likes, likes / all_likes * room)
    size, fair = int(block["size"]), max(_FIRST_SIZE, min(earned, MOST_COMPANIONS, room / POOL_PARTS))
    if not size or (2 * block["length"] > size and 2 * size <= fair):
        _rebuild(company, owner, max(2 * size, _FIRST_SIZE))
    elif size > 2 * fair:
        _rebuild(company, owner, size // 2)
    touch(company.pool, owner)


@inlined
def add(slots: Array, block: Record, item: int, after: float, together: float) -> None:
    slot = slots[_slot_for(slots, block, item)]
    if slot["together"] > 0 and slot["item"] == item:
        slot["after"] += after
        slot["together"] += together
    elif slot["together"] > together:
        slot["after"] *= 1 - together / slot["together"]
        slot["together"] -= together
    else:
        block["length"] += slot["together"] == 0
        slot["item"], slot["after"], slot["together"] = item, after, together


@compiled
def divide(company: Company, divisor: float) -> None:
    for slot in company.slots[: company.pool.totals[0]["used"]]:
        if slot["together"] > 0:
            slot["after"], slot["together"] = slot["after"] / divisor, max(slot["together"] / divisor, _FAINTEST)


@compiled
def _forget(company: Company, gone: Flags) -> None:
    for block in company.pool.blocks[: company.pool.totals[0]["owners"]]:
        for at in range(block["start"], block["start"] + block["size"]):
            slot = company.slots[at]
            if gone[slot["item"]] and slot["together"] > 0:
                _empty(slot)
                block["length"] -= 1


@compiled
def _rehash(company: Company) -> None:
    for owner in range(company.pool.totals[0]["owners"]):
        _rebuild(company, owner, int(company.pool.blocks[owner]["size"]))
