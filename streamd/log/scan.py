"""Reading a fixed stretch of a log."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import AsyncExitStack

import numpy as np

from streamd.errors import UnavailableError
from streamd.events.batch import Records
from streamd.log.protocol import Bounds, Log, Partition

_PATIENCE = 30
"""Seconds to wait for a record that is known to be there."""


async def scan(log: Log, spans: Mapping[Partition, Bounds]) -> AsyncGenerator[Records, None]:
    """The records of each span, in order within a partition. Close it (`aclosing`) if you stop early."""
    left = {partition: span for partition, span in spans.items() if span.start < span.end}
    if not left:
        return
    async with AsyncExitStack() as stack:
        reader = await log.reader()
        stack.push_async_callback(reader.close)
        reader.seek({partition: span.start for partition, span in left.items()})
        waited = 0
        while left:
            fetched = await reader.read(1, list(left))
            waited = 0 if fetched else waited + 1
            if waited == _PATIENCE:
                raise UnavailableError(f"{next(iter(left)).topic} has records that cannot be read")
            for partition, records, position, _ in fetched:
                end = left[partition].end
                if position >= end:
                    del left[partition]
                if count := int(np.searchsorted(records.offsets, end)):
                    yield records.cut(0, count)
