"""What each user has done: a list of entries, oldest first, with one for each item.

There are tens of them for each user, and every event searches its user's, so an entry is packed into 64 bits:

    mark (17) | row (24) | recanted (1) | returned (1) | rating (16) | pull (4) | hidden (1)

The mark is a hash of the item's id. It tells whether the row still belongs to that item, and finds the item again if
it was evicted and has come back in another row. The pull is how much the user liked the item, from 0 to 15. They have
`returned` if they liked it more than once, and `recanted` if their pull has ever fallen.
"""

import math
from typing import NamedTuple

import numpy as np

from streamd.compiled import Array, Flags, Floats, Ints, compiled, inlined, uncounted
from streamd.learn.recommender.blocks import POOL_PARTS, SMALLEST, Blocks, Pool, grow, release, touch
from streamd.learn.recommender.rows import Record
from streamd.learn.recommender.scale import LARGEST
from streamd.state import Rows, Store

LONGEST = 1 << 17
"""The most items remembered of one user. Past it, their oldest is forgotten."""
MOST_ITEMS = 1 << 24
MARKS = 1 << 17
STRONGEST = 15
IDLE_SECONDS = 3600
"""A visit ends after this long with no event."""

VISIT = np.dtype(
    [
        ("second", np.int32),  # of the user's latest event
        ("length", np.uint16),  # how many of their latest entries belong to this visit
        ("resumed", np.uint16),  # how far from the end the latest item stood before, from 1; 0 if it was new
        ("again", np.bool_),  # it had already been seen in this visit
        ("repeats", np.uint8),  # how many events in a row have counted for nothing
    ],
    align=True,
)

_HIDDEN, _RETURNED, _RECANTED = 1, 1 << 21, 1 << 22
_RATING_SHIFT, _ROW_SHIFT, _MARK_SHIFT = 5, 23, 47
_FARTHEST = 0xFFFF


class Past(NamedTuple):
    """The arrays of `Histories`, for kernels."""

    pool: Pool
    entries: Ints
    visits: Array
    dropped: Ints
    """(1,): the entries forgotten because one user had too many."""


class Histories:
    """When the `places` are full, the histories of the users seen least recently are forgotten whole."""

    def __init__(self, store: Store, users: Rows, items: Rows, share: float, most: int) -> None:
        self._items, self._places = items, store.rows("history", share=share, least=8 * SMALLEST, most=most)
        entries = store.array("entries", self._places, dtype=np.int64)
        self.blocks = Blocks(store, users, self._places, entries)
        visits = store.table("visits", users, **{name: VISIT[name] for name in VISIT.names or ()})
        self.arrays = Past(self.blocks.pool, entries, visits, store.array("dropped", 1, dtype=np.int64))
        store.on_restore(self._follow_items)

    def of(self, user: int) -> Ints:
        """A view of the user's entries."""
        start, _, length, _ = self.arrays.pool.blocks[user].tolist() if user >= 0 else (0, 0, 0, 0)
        return self.arrays.entries[start : start + length]

    def _follow_items(self) -> None:
        if (moved := self._items.moved) is not None:
            entries = self.arrays.entries[: self._places.used]
            rows = entries >> _ROW_SHIFT & (MOST_ITEMS - 1)
            # An item that is gone gets any row: its mark will not be that row's.
            entries ^= (rows ^ np.where(moved[rows] < 0, rows % self._items.capacity, moved[rows])) << _ROW_SHIFT
            entries[entries >> _MARK_SHIFT == 0] = 0


@inlined
def _rating_bits(rating: float) -> int:
    """The upper half of its float32, rounded."""
    single = np.float32(rating if math.isnan(rating) else min(max(rating, -LARGEST), LARGEST))
    return (np.int64(single.view(np.int32)) + 0x8000) >> 16 & 0xFFFF  # type: ignore[return-value]


@compiled
def make_entries(marks: Ints, rows: Ints, ratings: Floats, pulls: Ints, hidden: Flags) -> Ints:
    entries = np.empty(len(rows), np.int64)
    for i in range(len(rows)):
        opinion = _rating_bits(ratings[i]) << _RATING_SHIFT | pulls[i] << 1 | hidden[i]
        entries[i] = marks[i] << _MARK_SHIFT | rows[i] << _ROW_SHIFT | opinion
    return entries


@inlined
def mark_of(entry: int) -> int:
    return entry >> _MARK_SHIFT & (MARKS - 1)


@inlined
def row_of(entry: int) -> int:
    return entry >> _ROW_SHIFT & (MOST_ITEMS - 1)


@inlined
def rating_of(entry: int) -> float:
    """To 8 significant bits; NaN if the item was not rated."""
    return np.int32((entry >> _RATING_SHIFT & 0xFFFF) << 16).view(np.float32)  # type: ignore[return-value]


@inlined
def pull_of(entry: int) -> int:
    return entry >> 1 & STRONGEST


@inlined
def is_hidden(entry: int) -> bool:
    return entry & _HIDDEN != 0


@inlined
def has_returned(entry: int) -> bool:
    return entry & _RETURNED != 0


@inlined
def has_recanted(entry: int) -> bool:
    return entry & _RECANTED != 0


def hidden_marks(entries: Ints) -> Ints:
    return np.extract(entries & _HIDDEN, entries >> _MARK_SHIFT & (MARKS - 1))


def followed_by(entries: Ints, latest: Ints) -> Ints:
    """A copy of a history, as if its user had gone on to these entries."""
    return np.concatenate((entries[~np.isin(entries >> _ROW_SHIFT, latest >> _ROW_SHIFT)], latest))


@inlined
def entries_of(past: Past, user: int) -> Ints:
    block = past.pool.blocks[user]
    return past.entries[block["start"] : block["start"] + block["length"]]


@inlined
def position(entries: Ints, entry: int) -> int:
    """Where the entry for the same item is, or -1."""
    found = 0
    for at in range(len(entries)):  # with no early exit, this runs on vectors
        found = max(found, at + 1 if (entries[at] ^ entry) >> _ROW_SHIFT == 0 else 0)
    return found - 1


@compiled
def merge(old: int, new: int) -> int:
    """The entry after a user returns to an item: a rating or a dislike overrules the past, and hiding lasts.

    Only a rating overrules a dislike that was a rating or hid the item. Another look at it is no change of mind.
    """
    merged = new
    if math.isnan(rating_of(new)):
        settled = not pull_of(old) and (is_hidden(old) or not math.isnan(rating_of(old)))
        pull = max(pull_of(old), pull_of(new)) if pull_of(new) and not settled else 0
        merged = old & ~(STRONGEST << 1) | pull << 1
    merged |= (old | new) & (_HIDDEN | _RETURNED | _RECANTED)
    return merged | _RETURNED * (pull_of(old) * pull_of(new) > 0) | _RECANTED * (pull_of(merged) < pull_of(old))


@inlined
def is_over(visit: Record, second: int) -> bool:
    return abs(np.int32(second - visit["second"])) > IDLE_SECONDS  # type: ignore[return-value]


@inlined
def extend_visit(visit: Record, second: int, back: int) -> None:
    """Note an event whose item stood `back` from the end of the history, counting from 1; 0 if it is new."""
    length = 0 if is_over(visit, second) else int(visit["length"])
    visit["again"] = 0 < back <= length
    visit["length"] = min(length + (not visit["again"]), _FARTHEST)
    visit["second"], visit["resumed"] = second, min(back, _FARTHEST)


@uncounted
def record(past: Past, user: int, entry: int, replaced: int) -> None:
    """Make `entry` the user's latest, in place of the one at position `replaced` unless that is -1."""
    block, entries = past.pool.blocks[user], past.entries
    length = int(block["length"])
    if replaced < 0 and length >= min(LONGEST, len(entries) // POOL_PARTS):
        past.dropped[0] += 1
        replaced = 0
    if replaced < 0:
        if length == block["size"]:
            grow(past.pool, user, length + max(SMALLEST, length // 4))
        block["length"] += 1
    last = block["start"] + block["length"] - 1
    if replaced >= 0:
        for at in range(block["start"] + replaced, last):
            entries[at] = entries[at + 1]
    entries[last] = entry
    touch(past.pool, user)


@uncounted
def join(past: Past, user: int, visitor: int) -> None:
    """Move a visitor's history, and their visit, to the end of a user's."""
    if not past.pool.blocks[visitor]["length"]:
        return
    touch(past.pool, visitor)
    past.visits[user] = past.visits[visitor]
    taken = 0
    while taken < past.pool.blocks[visitor]["length"]:  # recording may move either history
        entry, entries = entries_of(past, visitor)[taken], entries_of(past, user)
        at = position(entries, entry)
        record(past, user, entry if at < 0 else merge(entries[at], entry), at)
        taken += 1
    release(past.pool, visitor)
