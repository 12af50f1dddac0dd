"""Arrow IPC, in its stream or file layout: a record is a table, and each row an event."""

import struct
from typing import Any

import pyarrow as pa

from streamd.events import limits
from streamd.events.formats.reader import BadRecordError, Reader

FILE_MAGIC = b"ARROW1\0\0"
_SCHEMA, _DICTIONARY_BATCH = 1, 2


class ArrowReader(Reader):
    """Gives a list of one table."""

    def __init__(self) -> None:
        self._options = pa.ipc.IpcReadOptions(use_threads=False)

    def read(self, value: bytes) -> list[Any]:
        stream = value.removeprefix(FILE_MAGIC)
        try:
            if _decompressed_size(stream) > limits.DECOMPRESSED_BYTES:
                raise BadRecordError(f"the record decompresses to more than {limits.DECOMPRESSED_BYTES >> 20} MiB")
            table = pa.ipc.RecordBatchStreamReader(stream, options=self._options).read_all()
            if table.num_rows > limits.EVENTS_PER_RECORD:
                raise BadRecordError(limits.TOO_MANY_EVENTS)
            table.validate(full=True)  # Arrow trusts the offsets that it reads, and would follow bad ones
        except (pa.ArrowException, OSError, ValueError, struct.error, OverflowError):
            raise BadRecordError("is not valid Arrow IPC") from None
        return [table] if table.num_rows else []


def _decompressed_size(stream: bytes) -> int:
    """What the stream's compressed buffers claim. pyarrow would allocate it unasked, and has no call that tells.

    Each message is a marker, a length, a FlatBuffer (Arrow's Message.fbs), and a body of buffers.
    """
    total = at = 0
    while at < len(stream):
        marker, length = struct.unpack_from("<iI", stream, at)
        if marker != -1:
            raise ValueError
        if not length:
            break
        message, body = _follow(stream, at + 8), at + 8 + length
        kind, header, body_length = (_field(stream, message, place) for place in (1, 2, 3))
        if kind and header and _read("<B", stream, kind) != _SCHEMA:
            batch = _follow(stream, header)
            if stream[kind] == _DICTIONARY_BATCH:
                batch = _follow(stream, _field(stream, batch, 1))
            if _field(stream, batch, 3):  # compression
                buffers = _follow(stream, _field(stream, batch, 2))
                spans = stream[buffers + 4 : buffers + 4 + 16 * _read("<I", stream, buffers)]
                sizes = (_read("<q", stream, body + start) for start, size in struct.iter_unpack("<QQ", spans) if size)
                total += sum(max(size, 0) for size in sizes)
        at = body + (_read("<Q", stream, body_length) if body_length else 0)
    return total


def _read(layout: str, data: bytes, at: int) -> int:
    value: int = struct.unpack_from(layout, data, at)[0]
    return value


def _follow(data: bytes, at: int) -> int:
    return at + _read("<I", data, at)


def _field(data: bytes, table: int, place: int) -> int:
    """Where a FlatBuffer table's field is; 0 if it is absent."""
    layout, entry = table - _read("<i", data, table), 4 + 2 * place
    offset = _read("<H", data, layout + entry) if entry < _read("<H", data, layout) else 0
    return table + offset if offset else 0
