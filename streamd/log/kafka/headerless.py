"""The slow way through a batch that aiokafka's codec refuses: a broker stores header names that are not UTF-8."""

from collections.abc import Iterator

from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.util import decode_varint


def read_without_headers(data: bytes, base_offset: int) -> Iterator[tuple[int, int, bytes | None, bytes | None]]:
    """The offset, timestamp, key and value of each record in the batch of `data` that starts at `base_offset`."""
    start, stop = 0, 0
    while not stop or int.from_bytes(data[start : start + 8]) != base_offset:
        start, stop = stop, stop + 12 + int.from_bytes(data[stop + 8 : stop + 12])
    batch = _DefaultRecordBatchPy(data[start:stop])
    batch._maybe_uncompress()
    buffer, at = batch._buffer, batch._pos

    def number() -> int:
        nonlocal at
        value, at = decode_varint(buffer, at)
        return int(value)

    def field() -> bytes | None:
        nonlocal at
        if (length := number()) < 0:
            return None
        at += length
        return bytes(buffer[at - length : at])

    while at < len(buffer):
        end = number() + at
        _attributes, since_first = number(), number()
        stamp = batch.max_timestamp if batch.timestamp_type else batch.first_timestamp + since_first
        yield base_offset + number(), stamp, field(), field()
        at = end
