"""The slow way through a batch that aiokafka's codec refuses: a broker stores header names that are not UTF-8."""

from collections.abc import Iterator
from typing import Any

from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.memory_records import _MemoryRecordsPy


class _Lenient(bytearray):
    """Bytes whose slices decode, whatever they hold."""

    def __getitem__(self, place: Any) -> Any:
        part = super().__getitem__(place)
        return _Lenient(part) if isinstance(place, slice) else part

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


def read_without_headers(data: bytes, base_offset: int) -> Iterator[tuple[int, int, bytes | None, bytes | None]]:
    """The offset, timestamp, key and value of each record in the batch of `data` that starts at `base_offset`."""
    batches = _MemoryRecordsPy(data)
    while (batch := _DefaultRecordBatchPy(batches._next_slice)).base_offset != base_offset:
        batches._cache_next()
    batch._maybe_uncompress()
    batch._buffer = _Lenient(batch._buffer)
    return ((record.offset, record.timestamp, record.key, record.value) for record in batch)
