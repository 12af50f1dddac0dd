"""Arrow IPC, in its stream or file layout: a record is a table, and each row an event."""

import struct
from typing import Any

import pyarrow as pa

from streamd.events import limits
from streamd.events.formats.arrow_size import decompressed_size, expanded_size, is_flat
from streamd.events.formats.reader import BadRecordError, Reader

FILE_MAGIC = b"ARROW1\0\0"


class ArrowReader(Reader):
    """Gives a list of one table."""

    def __init__(self) -> None:
        self._options = pa.ipc.IpcReadOptions(use_threads=False)
        self._flat = pa.schema([])
        """The last schema whose columns can repeat nothing by reference."""

    def read(self, value: bytes) -> list[Any]:
        stream = value.removeprefix(FILE_MAGIC)
        try:
            if (decompressed := decompressed_size(stream)) > limits.EXPANDED_BYTES:
                raise BadRecordError(limits.TOO_LARGE_EXPANDED)
            table = pa.ipc.RecordBatchStreamReader(stream, options=self._options).read_all()
            if table.num_rows > limits.EVENTS_PER_RECORD:
                raise BadRecordError(limits.TOO_MANY_EVENTS)
            table.validate(full=True)  # Arrow trusts the offsets that it reads, and would follow bad ones
            copied = 0 if table.schema.equals(self._flat) else self._expanded_size(table)
            if copied > limits.EXPANDED_BYTES:
                raise BadRecordError(limits.TOO_LARGE_EXPANDED)
            self.expanded = decompressed + copied
        except (pa.ArrowException, OSError, ValueError, struct.error, OverflowError):
            raise BadRecordError("is not valid Arrow IPC") from None
        if not table.num_columns:
            raise BadRecordError("the Arrow table has no columns")
        return [table] if table.num_rows else []

    def _expanded_size(self, table: pa.Table) -> int:
        others = [place for place, kind in enumerate(table.schema.types) if not is_flat(kind)]
        if not others:
            self._flat = table.schema
        return sum(expanded_size(chunk) for place in others for chunk in table.column(place).chunks)
