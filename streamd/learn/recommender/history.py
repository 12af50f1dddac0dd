"""What each user has done: eight bytes for each item, with all users' items in one pool.

A user's entries lie together, oldest first, after a header with the block's owner and size. A full block moves to
the end of the pool, and gaps are closed when they add up. An entry packs, from the top:

    mark (18 bits) | row (24) | rating (16) | pull (4) | hidden (1)

The mark is a hash of the item's id. It tells whether the row still belongs to that item, and finds the item again if
it was evicted and has come back in another row. The pull is how much the user liked the item, from 0 to 15.
"""

import math

import numpy as np

from streamd.learn.compiled import Floats, Int32s, Ints, compiled, inlined
from streamd.learn.recommender.rows import Table
from streamd.learn.recommender.scale import LARGEST
from streamd.learn.state import State, Stateful

LONGEST = 1 << 17
"""The most items remembered of one user. Past it, their oldest is forgotten."""
MOST_ITEMS = 1 << 24
MARKS = 1 << 18
STRONGEST = 15
BYTES_PER_USER, BYTES_PER_ENTRY = 16, 8

START, LENGTH, _SEEN, SECOND = range(4)  # the columns of `users`
_USED, _LIVE, _EVENTS, _EVICTED, _DROPPED = range(5)  # the places in `totals`
_LOW_32 = 0xFFFFFFFF


class Histories(Stateful):
    """When the pool is full, the users seen least recently are forgotten whole."""

    saved = ("users", "totals", "pool")

    def __init__(self, users: int, entries: int) -> None:
        self.users = Table(users, 4, np.int32)
        self.pool = Table(entries, 1, np.int64)
        self.totals: Ints = np.zeros(5, np.int64)
        self.arrays = (self.users.values, self.totals, self.pool.values.reshape(-1))

    @property
    def evicted(self) -> int:
        """Users forgotten to make room."""
        return int(self.totals[_EVICTED])

    @property
    def dropped(self) -> int:
        """Entries forgotten because one user had too many."""
        return int(self.totals[_DROPPED])

    def of(self, user: int) -> Ints:
        """A view of the user's entries, oldest first."""
        start, length = self.users.values[user, :2].tolist() if user >= 0 else (0, 0)
        return self.arrays[2][start : start + length]

    def forget(self, user: int) -> None:
        erase(*self.arrays, user)

    def state(self) -> State:
        self.pool.rows_used = int(self.totals[_USED])
        return super().state()


@inlined
def _rating_bits(rating: float) -> int:
    single = np.float32(rating if math.isnan(rating) else min(max(rating, -LARGEST), LARGEST))
    return (np.int64(single.view(np.int32)) + 0x8000) >> 16 & 0xFFFF  # type: ignore[return-value]


@inlined
def pack(mark: int, row: int, rating: float, pull: int, hidden: bool) -> int:
    return mark << 45 | row << 21 | _rating_bits(rating) << 5 | pull << 1 | hidden


@inlined
def mark_of(entry: int) -> int:
    return entry >> 45


@inlined
def row_of(entry: int) -> int:
    return entry >> 21 & (MOST_ITEMS - 1)


@inlined
def rating_of(entry: int) -> float:
    """To 8 significant bits; NaN if the item was not rated."""
    return np.int32((entry >> 5 & 0xFFFF) << 16).view(np.float32)  # type: ignore[return-value]


@inlined
def pull_of(entry: int) -> int:
    return entry >> 1 & STRONGEST


@inlined
def is_hidden(entry: int) -> bool:
    return entry & 1 == 1


@inlined
def position(entries: Ints, entry: int) -> int:
    """Where the entry for the same item is, or -1."""
    found = 0
    for at in range(len(entries)):  # with no early exit, this runs on vectors
        found += at + 1 if (entries[at] ^ entry) >> 21 == 0 else 0
    return found - 1


@inlined
def merge(old: int, new: int) -> int:
    """The entry after a user returns to an item: a rating or a dislike overrules the past, and hiding lasts.

    Only a rating overrules a dislike that was a rating or hid the item. Another look at it is no change of mind.
    """
    if not math.isnan(rating_of(new)):
        return new | old & 1
    settled = not pull_of(old) and (is_hidden(old) or not math.isnan(rating_of(old)))
    pull = max(pull_of(old), pull_of(new)) if pull_of(new) and not settled else 0
    return old & ~(STRONGEST << 1) | pull << 1 | new & 1


@compiled
def make_entries(marks: Ints, rows: Ints, ratings: Floats, pulls: Ints, hidden: Ints) -> Ints:
    entries = np.empty(len(rows), np.int64)
    for i in range(len(rows)):
        entries[i] = pack(marks[i], rows[i], ratings[i], pulls[i], hidden[i] != 0)
    return entries


def hidden_marks(entries: Ints) -> Ints:
    return np.extract(entries & 1, entries >> 45)


@compiled
def erase(users: Int32s, totals: Ints, pool: Ints, user: int) -> None:
    """Zero everything about the user."""
    if users[user, LENGTH]:
        _release(totals, pool, users[user, START])
    for column in range(4):
        users[user, column] = 0


@inlined
def _release(totals: Ints, pool: Ints, start: int) -> None:
    size = pool[start - 1] = pool[start - 1] & _LOW_32  # a header with no owner marks a gap
    totals[_LIVE] -= size + 1
    for at in range(start, start + size):
        pool[at] = 0


@compiled
def _evict(users: Int32s, totals: Ints, pool: Ints, excess: int, spared: int) -> None:
    """Erase the users seen least recently, to free at least `excess` slots."""
    slots = np.zeros(64 * 64, np.int64)  # by the logarithm of age
    cutoff = len(slots)
    for erasing in (False, True):
        at = 0
        while at < totals[_USED]:
            user, size = (pool[at] >> 32) - 1, (pool[at] & _LOW_32) + 1
            at += size
            if user >= 0 and user != spared:
                age = int(128 * math.log1p((totals[_EVENTS] - users[user, _SEEN]) & _LOW_32))
                if not erasing:
                    slots[age] += size
                elif age >= cutoff:
                    erase(users, totals, pool, user)
                    totals[_EVICTED] += 1
        while excess > 0 and cutoff > 0:
            cutoff -= 1
            excess -= slots[cutoff]


@compiled
def _grow(users: Int32s, totals: Ints, pool: Ints, user: int, size: int) -> None:
    """Move the user to a new block of `size` entries."""
    full = totals[_USED] + size + 1 > len(pool)
    if full and totals[_LIVE] + size + 1 > len(pool) * 15 // 16:
        _evict(users, totals, pool, totals[_LIVE] + size + 1 - len(pool) * 7 // 8, user)
    if full or totals[_USED] > totals[_LIVE] * 3 // 2 + 4096:
        at = to = 0
        while at < totals[_USED]:
            owner, slots = (pool[at] >> 32) - 1, (pool[at] & _LOW_32) + 1
            if owner >= 0:
                users[owner, START] = to + 1
                for slot in range(slots):
                    pool[to + slot] = pool[at + slot]
                to += slots
            at += slots
        for slot in range(to, at):
            pool[slot] = 0
        totals[_USED] = to
    old, start = users[user, START], totals[_USED] + 1
    pool[start - 1] = (user + 1) << 32 | size
    for slot in range(users[user, LENGTH]):
        pool[start + slot] = pool[old + slot]
    if users[user, LENGTH]:
        _release(totals, pool, old)
    users[user, START] = start
    totals[_USED] += size + 1
    totals[_LIVE] += size + 1


@inlined
def record(users: Int32s, totals: Ints, pool: Ints, user: int, entry: int, replaced: int) -> None:
    """Make `entry` the user's latest, in place of the one at position `replaced` unless that is -1."""
    totals[_EVENTS] += 1
    users[user, _SEEN] = totals[_EVENTS]
    length = int(users[user, LENGTH])
    if replaced < 0 and length >= min(LONGEST, len(pool) // 4):
        totals[_DROPPED] += 1
        replaced = 0
    if replaced < 0:
        if length == 0 or length == pool[users[user, START] - 1] & _LOW_32:
            _grow(users, totals, pool, user, length + max(4, length // 4))
        users[user, LENGTH] += 1
    last = users[user, START] + users[user, LENGTH] - 1
    if replaced >= 0:
        for at in range(users[user, START] + replaced, last):
            pool[at] = pool[at + 1]
    pool[last] = entry
