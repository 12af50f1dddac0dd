"""The records of some batches as columns, in one compiled pass and with no object for each.

A schema id that travels in a header is put in front of its value or key, which is where a serializer otherwise writes
it. Other headers are passed over.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamd.compiled import Ints, compiled, inlined, uncounted
from streamd.events.blobs import Blobs
from streamd.events.texts import Bytes

FORMAT, LENGTH_ENDS, HEADER_BYTES = 2, 12, 61
CODEC, BROKERS_TIMESTAMP, TRANSACTIONAL, MARKER = 0x07, 0x08, 0x10, 0x20
"""A batch's attributes."""
_EPOCH, _FORMAT, _CHECKSUM, _ATTRIBUTES, _LAST_PLACE = 12, 16, 17, 22, 23
_FIRST_TIMESTAMP, _LAST_TIMESTAMP, _RECORDS = 27, 35, 57
"""Places in a batch's header."""
_KEY_SCHEMA = np.frombuffer(b"__key_schema_id", np.uint8)
_VALUE_SCHEMA = np.frombuffer(b"__value_schema_id", np.uint8)
_LEAST_RECORD_BYTES = 7
_VARINT_BITS = 70


class Columns(NamedTuple):
    values: Blobs
    keys: Blobs
    offsets: Ints
    timestamps: Ints


def read_columns(batches: Sequence[bytes | memoryview], count: int) -> Columns:
    """Of whole batches that are not compressed. Raises ValueError unless they hold exactly `count` records."""
    data = np.frombuffer(batches[0] if len(batches) == 1 else b"".join(batches), np.uint8)
    if not 0 <= count <= len(data) // _LEAST_RECORD_BYTES:
        raise ValueError("a batch is too short for its records")
    values, keys = (
        (np.empty(len(data), np.uint8), np.zeros(count + 1, np.int64), np.zeros(count // 8 + 1, np.uint8))
        for _ in range(2)
    )
    offsets, timestamps = np.empty(count, np.int64), np.empty(count, np.int64)
    if not _read(data, values, keys, offsets, timestamps):
        raise ValueError("a batch's records do not fit their lengths")
    return Columns(_blobs(*values), _blobs(*keys), offsets, timestamps)


_Column = tuple[Bytes, Ints, Bytes]
"""Arrow's layout: the bytes, where each row's begin, and a bit for each row that is not null."""


def _blobs(data: Bytes, bounds: Ints, present: Bytes) -> Blobs:
    buffers = [pa.py_buffer(present), pa.py_buffer(bounds), pa.py_buffer(data)]
    return Blobs(pa.Array.from_buffers(pa.large_binary(), len(bounds) - 1, buffers))


@compiled
def plain_run(data: Bytes, epoch: int, most_bytes: int) -> tuple[Ints, Ints, int, int]:
    """Of the first whole batches that are of this epoch, not compressed and in no transaction: their bounds
    and checksums, how many records they have, and the offset that follows. Some producers make a batch of each record.
    """
    bounds = np.empty(len(data) // HEADER_BYTES + 1, np.int64)
    checksums, at, found, records, position = np.empty_like(bounds), 0, 0, 0, 0
    while at + HEADER_BYTES <= len(data) and at < most_bytes:
        stop = at + LENGTH_ENDS + _integer(data, at + 8, 4)
        special = data[at + _FORMAT] != FORMAT or data[at + _ATTRIBUTES] & (CODEC | TRANSACTIONAL | MARKER)
        if special or np.int32(_integer(data, at + _EPOCH, 4)) != epoch or not at + HEADER_BYTES <= stop <= len(data):
            break
        bounds[found], checksums[found] = at, _integer(data, at + _CHECKSUM, 4)
        records += _integer(data, at + _RECORDS, 4)
        position = _integer(data, at, 8) + _integer(data, at + _LAST_PLACE, 4) + 1
        at, found = stop, found + 1
    bounds[found] = at
    return bounds[: found + 1], checksums[:found], records, position


@uncounted
def _read(data: Bytes, values: _Column, keys: _Column, offsets: Ints, timestamps: Ints) -> bool:
    at = row = 0
    while at < len(data):
        first_offset, end = _integer(data, at, 8), at + LENGTH_ENDS + _integer(data, at + 8, 4)
        own_timestamps = not data[at + _ATTRIBUTES] & BROKERS_TIMESTAMP
        first_timestamp = _integer(data, at + (_FIRST_TIMESTAMP if own_timestamps else _LAST_TIMESTAMP), 8)
        at, last_place = at + HEADER_BYTES, -1
        while at < end:
            length, at = _varint(data, at, end)
            if not 0 < length <= end - at or row == len(offsets):
                return False
            stop = at + length
            delay, at = _varint(data, at + 1, stop)  # after the attributes, which have no use yet
            place, at = _varint(data, at, stop)
            key, key_size, at = _field(data, at, stop)
            value, value_size, at = _field(data, at, stop)
            headers, at = _varint(data, at, stop)
            key_id = key_id_size = value_id = value_id_size = 0
            while headers > 0 and at <= stop:
                name, name_size, at = _field(data, at, stop)
                start, start_size, at = _field(data, at, stop)
                if _equals(data, name, name_size, _VALUE_SCHEMA):
                    value_id, value_id_size = start, start_size
                elif _equals(data, name, name_size, _KEY_SCHEMA):
                    key_id, key_id_size = start, start_size
                headers -= 1
            if at != stop or place <= last_place:
                return False
            _append(values, row, data, value_id, value_id_size, value, value_size)
            _append(keys, row, data, key_id, key_id_size, key, key_size)
            offsets[row], timestamps[row] = first_offset + place, first_timestamp + own_timestamps * delay
            row, last_place = row + 1, place
    return row == len(offsets)


@uncounted
def _integer(data: Bytes, at: int, size: int) -> int:
    value = 0
    for place in range(at, at + size):
        value = value << 8 | data[place]
    return value


@uncounted
def _varint(data: Bytes, at: int, stop: int) -> tuple[int, int]:
    """A zigzag number and what follows it, which is past `stop` if the number does not end in time."""
    value, shift = np.uint64(0), 0
    while at < stop and shift < _VARINT_BITS:
        byte = data[at]
        value |= np.uint64(byte & 0x7F) << np.uint64(shift)
        at, shift = at + 1, shift + 7
        if byte < 0x80:
            return np.int64(value >> np.uint64(1)) ^ -np.int64(value & np.uint64(1)), at  # type: ignore[return-value]
    return 0, stop + 1


@uncounted
def _field(data: Bytes, at: int, stop: int) -> tuple[int, int, int]:
    """Where some bytes start, how many they are (-1 for null), and what follows them."""
    size, at = _varint(data, at, stop)
    if size > stop - at:
        return 0, -1, stop + 1
    return at, size, at + max(size, 0)


@uncounted
def _equals(data: Bytes, start: int, size: int, name: Bytes) -> bool:
    same = size == len(name)
    for place in range(size if same else 0):
        same &= data[start + place] == name[place]
    return same


@uncounted
def _append(column: _Column, row: int, data: Bytes, prefix: int, prefix_size: int, start: int, size: int) -> None:
    target, bounds, present = column
    at = bounds[row]
    if size >= 0:
        present[row >> 3] |= 1 << (row & 7)
        at = _copy(target, _copy(target, at, data, prefix, max(prefix_size, 0)), data, start, size)
    bounds[row + 1] = at


@inlined
def _copy(target: Bytes, at: int, source: Bytes, start: int, size: int) -> int:
    for place in range(size):  # An unsigned index cannot wrap round, which lets the loop move many bytes at a time.
        target[np.uint64(at + place)] = source[np.uint64(start + place)]
    return at + size
