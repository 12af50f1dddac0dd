"""A queue in the order of arrival, with an index by id. Finished entries leave gaps, which are closed now and then."""

from typing import Any, NamedTuple

import numpy as np

from streamd.compiled import Array, Flags, Int32s, Ints, uncounted
from streamd.state import Store
from streamd.state.tables import opaque

SLACK = 1024
"""So many finished entries are not worth moving the others for."""
_INDEX_BYTES = 12


class Index(NamedTuple):
    """A queue as kernels take it. All but the entries follows from them."""

    entries: Array
    ends: Array
    """One record: `tail` is the first entry that is not done, and `head` is past the last."""
    latest: Int32s
    """By hash, the place of the latest entry, plus one. Chains run back in time, so leaving the queue unlinks."""
    earlier: Int32s


class Queue:
    def __init__(self, store: Store, share: float, **fields: Any) -> None:
        self.rows = store.rows("places", share=share, least=16, overhead=_INDEX_BYTES)
        self.entries = store.table("entries", self.rows, id=np.int64, target=float, done=np.bool_, **fields)
        self._tables = [self.entries]
        ends = np.zeros(1, [("tail", np.int64), ("head", np.int64)])
        buckets = np.zeros(1 << self.rows.capacity.bit_length(), np.int32)
        self.index = Index(self.entries, ends, buckets, np.zeros(self.rows.capacity, np.int32))
        store.on_restore(lambda: _rebuild(self.index, self.rows.used))

    @property
    def tail(self) -> int:
        return int(self.index.ends["tail"][0])

    @property
    def held(self) -> Array:
        return self.entries[: self.rows.used]

    def carry(self, table: Array) -> Array:
        """Let a table on the axis `rows` move with the entries."""
        self._tables.append(table)
        return table

    def grown(self) -> None:
        """After a kernel has appended. Whoever appends must fill in every table."""
        self.rows.used = int(self.index.ends["head"][0])

    def finish(self, places: Ints) -> None:
        self.entries["done"][places] = True
        trim(self.index)

    def keep(self, kept: Flags) -> None:
        """Of `held`, keep only these."""
        _unlink(self.index)
        places = np.flatnonzero(kept)
        for table in map(opaque, self._tables):
            table[: len(places)] = table[places]
        self.rows.used = len(places)
        _rebuild(self.index, self.rows.used)


@uncounted
def is_untidy(queue: Index) -> bool:
    """Full, or mostly finished. It depends on the entries alone, so they move at the same event in any batch."""
    tail, head = queue.ends[0]["tail"], queue.ends[0]["head"]
    return bool(head == len(queue.entries) or tail > max(head - tail, SLACK))


@uncounted
def append(queue: Index, hashed: int, target: float) -> int:
    place = queue.ends[0]["head"]
    entry = queue.entries[place]
    entry["id"], entry["target"], entry["done"] = hashed, target, False
    _link(queue, place)
    queue.ends[0]["head"] += 1
    return int(place)


@uncounted
def find(queue: Index, hashed: int) -> int:
    """The place of the live entry with this id, or -1."""
    place = np.int64(queue.latest[_bucket(queue, hashed)]) - 1
    while place >= queue.ends[0]["tail"]:
        if queue.entries[place]["id"] == hashed:
            return -1 if queue.entries[place]["done"] else int(place)
        place = np.int64(queue.earlier[place]) - 1
    return -1


@uncounted
def trim(queue: Index) -> None:
    ends = queue.ends[0]
    while ends["tail"] < ends["head"] and queue.entries[ends["tail"]]["done"]:
        ends["tail"] += 1


@uncounted
def _bucket(queue: Index, hashed: int) -> int:
    return (hashed >> 1) & (len(queue.latest) - 1)


@uncounted
def _link(queue: Index, place: int) -> None:
    bucket = _bucket(queue, queue.entries[place]["id"])
    queue.earlier[place], queue.latest[bucket] = queue.latest[bucket], place + 1


@uncounted
def _unlink(queue: Index) -> None:
    for place in range(queue.ends[0]["head"]):
        queue.latest[_bucket(queue, queue.entries[place]["id"])] = 0


@uncounted
def _rebuild(queue: Index, used: int) -> None:
    queue.ends[0]["tail"], queue.ends[0]["head"] = 0, used
    for place in range(used):
        _link(queue, place)
    trim(queue)
