"""Kafka's record batches to columns and back, through aiokafka's compiled codec. Every record passes through here."""

from collections import deque
from collections.abc import Sequence
from itertools import count, repeat
from operator import itemgetter

import numpy as np
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords

from streamd.errors import StreamdError
from streamd.events.batch import NO_TIME, Records
from streamd.log.kafka.headerless import read_without_headers
from streamd.log.protocol import Fetched, Partition
from streamd.log.wall_clock import now_ms
from streamd.log.writer import BATCH_BYTES, FRAMING_BYTES, Chunk


def pack(chunk: Chunk, producer_id: int, producer_epoch: int, sequence: int) -> bytes:
    """One uncompressed batch, stamped with the time now."""
    builder = DefaultRecordBatchBuilder(2, 0, False, producer_id, producer_epoch, sequence, 2 * BATCH_BYTES)
    now = now_ms()
    deque(map(builder.append, count(), repeat(now), chunk.keys, chunk.values, repeat([])), maxlen=0)
    return bytes(builder.build())


class Unpacker:
    """One partition's part of a fetch response. Compressed, it can hold far more than one read should give."""

    def __init__(
        self, partition: Partition, data: bytes, aborted: Sequence[tuple[int, int]], position: int, end: int
    ) -> None:
        """`aborted` holds the producer and first offset of each aborted transaction that overlaps `data`."""
        self._partition, self._position, self._end = partition, position, end
        self._data, self._batches = data, MemoryRecords(data)
        self._upcoming_aborts = sorted(aborted, key=itemgetter(1), reverse=True)
        self._aborting: set[int] = set()

    def has_more(self) -> bool:
        return bool(self._batches.has_next())

    def take(self) -> Fetched:
        """The next megabyte or so of committed records."""
        try:
            return self._take()
        except (CorruptRecordException, ValueError) as error:
            topic, number = self._partition
            raise StreamdError(f"{topic}[{number}] is corrupt at or after offset {self._position}: {error}") from None

    def _take(self) -> Fetched:
        values: list[bytes | None] = []
        keys: list[bytes | None] = []
        offsets: list[int] = []
        stamps: list[int] = []
        position, size, measured = self._position, 0, 0
        while size < BATCH_BYTES and (batch := self._batches.next_batch()) is not None:
            if not batch.validate_crc():
                raise CorruptRecordException("a batch does not match its checksum")
            position = batch.next_offset
            if batch.is_control_batch:
                # A marker ends its producer's transaction. It is not read: compaction may have left it empty.
                self._note_aborts(batch.base_offset)
                self._aborting.discard(batch.producer_id)
                continue
            if (self._upcoming_aborts or self._aborting) and batch.producer_id is not None:
                self._note_aborts(batch.base_offset)
                if batch.is_transactional and batch.producer_id in self._aborting:
                    continue
            # Quicker than mapping over a list of the records: each is freed at once, and the next reuses its memory.
            try:
                for record in batch:
                    values.append(record.value)
                    keys.append(record.key)
                    offsets.append(record.offset)
                    stamps.append(record.timestamp)
            except UnicodeDecodeError:
                for offset, stamp, key, value in read_without_headers(self._data, batch.base_offset):
                    if not offsets or offset > offsets[-1]:
                        values.append(value)
                        keys.append(key)
                        offsets.append(offset)
                        stamps.append(stamp)
            # The fetch bounds what was not compressed. A batch in the format of Kafka 0.10 does not say if it was.
            if batch.producer_id is None or batch.compression_type:
                size += sum(map(len, filter(None, values[measured:]))) + FRAMING_BYTES * (len(values) - measured)
                measured = len(values)

        # A batch is sent whole, even if the position is in the middle of it.
        if offsets and offsets[0] < self._position:
            skip = int(np.searchsorted(offsets, self._position))
            del values[:skip], keys[:skip], offsets[:skip], stamps[:skip]
        self._position = max(position, self._position)
        records = self._columns(values, keys, offsets, stamps)
        records.longest = max(size, len(self._data))
        return Fetched(self._partition, records, self._position, self._end)

    def _note_aborts(self, offset: int) -> None:
        while self._upcoming_aborts and self._upcoming_aborts[-1][1] <= offset:
            self._aborting.add(self._upcoming_aborts.pop()[0])

    def _columns(
        self, values: list[bytes | None], keys: list[bytes | None], offsets: list[int], stamps: list[int]
    ) -> Records:
        length = len(values)
        gapless = length and offsets[-1] - offsets[0] + 1 == length
        try:
            times = np.fromiter(stamps, np.int64, length)
        except TypeError:  # A record may have no timestamp: None in the oldest format, and -1 in the others.
            times = np.array([stamp or NO_TIME for stamp in stamps], np.int64)
        return Records(
            self._partition.topic,
            values,
            keys,
            np.full(length, self._partition.number, np.int64),
            np.arange(offsets[0], offsets[0] + length) if gapless else np.array(offsets, np.int64),
            np.maximum(times, NO_TIME),
        )
