"""Ids to row numbers, in arrays: a million keys cost no Python objects, and save as fast as memory copies."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamd.errors import StreamdError
from streamd.events.texts import Bytes, Texts, hash_bytes, hashes, utf8
from streamd.learn.compiled import Flags, Int32s, Ints, compiled, inlined, uncounted
from streamd.learn.state import State, Stateful

BYTES_PER_KEY = 72
"""What a table spends on a key of up to 24 bytes, for dividing a memory budget."""
_TEXT_PER_KEY, _LEAST_TEXT, _MOST_TEXT = 64, 64 << 20, 512 << 20
"""Longer keys fill a table sooner: once their text reaches this much a row, within these bounds."""


_START, _LENGTH, _OLDER, _NEWER = range(4)  # the columns of `entries`; a free row has length -1
_ROWS, _LIVE, _OLDEST, _NEWEST, _FREE, _TEXT_USED, _TEXT_LIVE, _EVICTED = range(8)  # the places in `totals`
_NONE = -1
_ROW_BITS = 32  # a slot holds 31 bits of the key's hash above its row + 1, so most probes touch nothing else


class Rows(NamedTuple):
    """For each event, its key's row."""

    rows: Ints
    fresh: Flags
    """The key is new: reset the row before this event. It may have belonged to another key, even in this batch."""


class KeyTable(Stateful):
    """Holds `capacity` keys, or fewer long ones, then gives the row of the least recently seen to each new one."""

    per_row = ("entries",)
    saved = ("totals",)

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._most_text = min(max(_TEXT_PER_KEY * capacity, _LEAST_TEXT), _MOST_TEXT)
        self.entries: Int32s = np.zeros((capacity, 4), np.int32)
        self.totals: Ints = np.array([0, 0, _NONE, _NONE, _NONE, 0, 0, 0])
        self._text: Bytes = np.zeros(1024, np.uint8)
        self._slots: Ints = np.zeros(64, np.int64)

    def __len__(self) -> int:
        return int(self.totals[_LIVE])

    @property
    def evicted(self) -> int:
        return int(self.totals[_EVICTED])

    def assign(self, keys: Texts) -> Rows:
        """The row of each key, in order, adding new keys and marking each as just seen. No key may be null."""
        bounds, data = utf8(keys)
        needed = int(self.totals[_TEXT_USED] + bounds[-1] - bounds[0])
        if needed >= 2**31:  # only if far longer keys have replaced millions of short ones
            raise StreamdError("the model's keys have grown past 2 GiB; shorten them, or lower `memory` and reset it")
        if needed > len(self._text):
            text, self._text = self._text, np.zeros(2 * needed, np.uint8)
            self._text[: len(text)] = text
        self._reserve_slots(min(len(self) + len(keys), self.capacity))
        found = Rows(np.empty(len(keys), np.int64), np.zeros(len(keys), np.bool_))
        table = self.entries, self.totals, self._text, self._slots
        _assign(*table, self._most_text, bounds, data, hashes(keys).view(np.int64), *found)
        self.rows_used = int(self.totals[_ROWS])
        return found

    def has_room(self, keys: Texts) -> bool:
        """Whether these keys would evict none, even if all were new."""
        return len(self) + len(keys) <= self.capacity and self.totals[_TEXT_LIVE] + keys.nbytes <= self._most_text

    def admits(self, keys: Texts) -> Flags:
        """Which of these distinct keys can be assigned with no eviction: the known ones, and the first new ones."""
        new = self.find(keys) < 0
        text = self.totals[_TEXT_LIVE] + np.cumsum(new * np.diff(utf8(keys)[0]))
        admitted: Flags = ~new | ((len(self) + np.cumsum(new) <= self.capacity) & (text <= self._most_text))
        return admitted

    def find(self, keys: Texts | list[str]) -> Ints:
        """The row of each key, or -1. Changes nothing."""
        texts = pa.array(keys, pa.string()) if isinstance(keys, list) else keys
        return _find(self.entries, self._text, self._slots, *utf8(texts), hashes(texts).view(np.int64))

    def remove(self, key: str) -> int:
        """Erase a key and free its row, which is returned; -1 if there is no such key."""
        row = int(self.find([key])[0])
        if row != _NONE:
            _remove(self.entries, self.totals, self._text, self._slots, row)
        return row

    def names(self, rows: Iterable[int]) -> list[str]:
        """The key that holds each row now."""
        spans = self.entries[np.fromiter(rows, np.int64), :2].tolist()
        return [self._text[start : start + length].tobytes().decode() for start, length in spans]

    def texts(self, rows: Ints) -> Texts:
        """As `names`, for many rows."""
        bounds, data = _gather(self.entries, self._text, rows)
        return pa.StringArray.from_buffers(len(rows), pa.py_buffer(bounds), pa.py_buffer(data))

    def live(self) -> Ints:
        """The rows that hold a key."""
        return np.flatnonzero(self.entries[: self.rows_used, _LENGTH] >= 0)

    def recent(self, count: int) -> list[int]:
        """The rows of the most recently seen keys, latest first."""
        rows: list[int] = []
        row = int(self.totals[_NEWEST])
        while row != _NONE and len(rows) < count:
            rows.append(row)
            row = int(self.entries[row, _OLDER])
        return rows

    def state(self) -> State:
        return super().state() | {"text": self._text[: self.totals[_TEXT_USED]]}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._text = state["text"].copy()
        rows = self.live()
        self._slots = _tags(hashes(self.texts(rows)).view(np.int64)) | (rows + 1)
        self._reserve_slots(len(self) + 32)

    def _reserve_slots(self, keys: int) -> None:
        if 2 * keys > len(self._slots):
            self._slots = _spread(self._slots, 1 << (2 * keys).bit_length())


@inlined
def _tags(hashed: Ints) -> Ints:
    return (hashed & 0x7FFFFFFF) << _ROW_BITS


@compiled
def _spread(old: Ints, size: int) -> Ints:
    slots = np.zeros(size, np.int64)
    for slot in old:
        if slot:
            at = (slot >> _ROW_BITS) & (size - 1)
            while slots[at]:
                at = (at + 1) & (size - 1)
            slots[at] = slot
    return slots


@inlined
def _probe(entries: Int32s, text: Bytes, slots: Ints, data: Bytes, start: int, stop: int, tag: int) -> int:
    """The slot that holds the key `data[start:stop]`, or the empty one where it belongs."""
    mask = len(slots) - 1
    at = (tag >> _ROW_BITS) & mask
    while slots[at]:
        row = (slots[at] ^ tag) - 1
        if 0 <= row < len(entries) and entries[row, _LENGTH] == stop - start:
            shift = entries[row, _START] - start
            same = start
            while same < stop and text[same + shift] == data[same]:
                same += 1
            if same == stop:
                break
        at = (at + 1) & mask
    return at


@compiled
def _find(entries: Int32s, text: Bytes, slots: Ints, bounds: Int32s, data: Bytes, hashed: Ints) -> Ints:
    rows = np.empty(len(hashed), np.int64)
    for i in range(len(rows)):
        at = _probe(entries, text, slots, data, int(bounds[i]), int(bounds[i + 1]), _tags(hashed[i]))  # type: ignore[arg-type]
        rows[i] = (slots[at] & 0xFFFFFFFF) - 1
    return rows


@inlined
def _link(entries: Int32s, totals: Ints, row: int) -> None:
    """As the most recently seen."""
    entries[row, _OLDER], entries[row, _NEWER] = totals[_NEWEST], _NONE
    if totals[_NEWEST] == _NONE:
        totals[_OLDEST] = row
    else:
        entries[totals[_NEWEST], _NEWER] = row
    totals[_NEWEST] = row


@inlined
def _unlink(entries: Int32s, totals: Ints, row: int) -> None:
    older, newer = entries[row, _OLDER], entries[row, _NEWER]
    if older == _NONE:
        totals[_OLDEST] = newer
    else:
        entries[older, _NEWER] = newer
    if newer == _NONE:
        totals[_NEWEST] = older
    else:
        entries[newer, _OLDER] = older


@compiled
def _remove(entries: Int32s, totals: Ints, text: Bytes, slots: Ints, row: int) -> None:
    start, length, mask = int(entries[row, _START]), int(entries[row, _LENGTH]), len(slots) - 1
    hole = np.int64(hash_bytes(text, start, start + length)) & 0x7FFFFFFF & mask
    while slots[hole] & 0xFFFFFFFF != row + 1:
        hole = (hole + 1) & mask
    at = (hole + 1) & mask
    while slots[at]:  # move back each later slot that the hole would cut off from its home
        if (at - (slots[at] >> _ROW_BITS)) & mask >= (at - hole) & mask:
            slots[hole] = slots[at]
            hole = at
        at = (at + 1) & mask
    slots[hole] = 0

    _unlink(entries, totals, row)
    for byte in range(start, start + length):
        text[byte] = 0
    entries[row, _START], entries[row, _LENGTH] = 0, -1
    entries[row, _OLDER], entries[row, _NEWER] = _NONE, totals[_FREE]
    totals[_FREE] = row
    totals[_LIVE] -= 1
    totals[_TEXT_LIVE] -= length


@compiled
def _gather(entries: Int32s, text: Bytes, rows: Ints) -> tuple[Int32s, Bytes]:
    bounds = np.zeros(len(rows) + 1, np.int32)
    for i in range(len(rows)):
        bounds[i + 1] = bounds[i] + max(entries[rows[i], _LENGTH], 0)
    data = np.empty(bounds[-1], np.uint8)
    for i in range(len(rows)):
        for byte in range(bounds[i + 1] - bounds[i]):
            data[bounds[i] + byte] = text[entries[rows[i], _START] + byte]
    return bounds, data


@compiled
def _compact(entries: Int32s, totals: Ints, text: Bytes) -> None:
    bounds, data = _gather(entries, text, np.arange(totals[_ROWS]))
    for byte in range(len(data)):
        text[byte] = data[byte]
    for row in range(totals[_ROWS]):
        entries[row, _START] = bounds[row]
    totals[_TEXT_USED] = len(data)


@uncounted
def _assign_known(
    entries: Int32s,
    totals: Ints,
    text: Bytes,
    slots: Ints,
    bounds: Int32s,
    data: Bytes,
    hashed: Ints,
    rows: Ints,
    first: int,
) -> int:
    """Go on from key `first`, and give the place of the first that is new."""
    for i in range(first, len(rows)):
        at = _probe(entries, text, slots, data, int(bounds[i]), int(bounds[i + 1]), int(_tags(hashed[i])))
        if not slots[at]:
            return i
        rows[i] = row = (slots[at] & 0xFFFFFFFF) - 1
        _unlink(entries, totals, row)
        _link(entries, totals, row)
    return len(rows)


@compiled
def _assign(
    entries: Int32s,
    totals: Ints,
    text: Bytes,
    slots: Ints,
    most_text: int,
    bounds: Int32s,
    data: Bytes,
    hashed: Ints,
    rows: Ints,
    fresh: Flags,
) -> None:
    i = -1
    for _ in range(len(rows)):
        i = _assign_known(entries, totals, text, slots, bounds, data, hashed, rows, i + 1)
        if i == len(rows):
            break
        start, stop, tag = int(bounds[i]), int(bounds[i + 1]), int(_tags(hashed[i]))
        fresh[i] = True
        if totals[_LIVE] == len(entries) or totals[_TEXT_LIVE] + stop - start > most_text:
            _remove(entries, totals, text, slots, totals[_OLDEST])
            totals[_EVICTED] += 1
        if totals[_TEXT_USED] > 2 * totals[_TEXT_LIVE] + 4096:
            _compact(entries, totals, text)
        if totals[_FREE] == _NONE:
            row = totals[_ROWS]
            totals[_ROWS] += 1
        else:
            row = totals[_FREE]
            totals[_FREE] = entries[row, _NEWER]
        at = (tag >> _ROW_BITS) & (len(slots) - 1)
        while slots[at]:
            at = (at + 1) & (len(slots) - 1)
        slots[at] = tag | (row + 1)
        entries[row, _START], entries[row, _LENGTH] = totals[_TEXT_USED], stop - start
        for byte in range(stop - start):
            text[totals[_TEXT_USED] + byte] = data[start + byte]
        totals[_TEXT_USED] += stop - start
        totals[_TEXT_LIVE] += stop - start
        totals[_LIVE] += 1
        _link(entries, totals, row)
        rows[i] = row
