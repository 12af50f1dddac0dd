"""The use of aiokafka's record codec, which is not a public interface. Run these first when changing its version."""

import gzip

import pytest
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.legacy_records import LegacyRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords
from aiokafka.record.util import calc_crc32c

from streamd.errors import StreamdError
from streamd.events.batch import NO_TIME
from streamd.log.kafka.batches import Unpacker, pack
from streamd.log.protocol import Partition
from streamd.log.writer import FRAMING_BYTES, Chunk

PARTITION = Partition("events", 3)


def test_the_codec_is_the_compiled_one():
    assert "_crecords" in MemoryRecords.__module__
    assert "_crecords" in DefaultRecordBatchBuilder.__module__


def test_a_packed_batch_carries_its_producer_and_unpacks_to_the_same_records():
    chunk = Chunk([b"a", None, b""], [None, b"k", b""])
    data = pack(chunk, 7, 2, 40)
    batch = MemoryRecords(data).next_batch()
    assert (batch.producer_id, batch.producer_epoch, batch.base_sequence) == (7, 2, 40)
    _, records, position, end = Unpacker(PARTITION, data, [], 0, 9).take()
    assert (records.values, records.keys, position, end) == (chunk.values, chunk.keys, 3, 9)


def test_framing_is_within_what_the_writer_allows_for():
    chunk = Chunk([b""] * 20_000 + [bytes(300_000)], [b""] * 20_000 + [bytes(300_000)])
    assert len(pack(chunk, 1, 0, 0)) <= 600_000 + FRAMING_BYTES * 20_001


def test_a_batch_that_the_fetch_cut_short_is_left_for_the_next():
    data = pack(Chunk([b"a"], [None]), 1, 0, 0)
    unpacker = Unpacker(PARTITION, data + data[:-1], [], 0, 2)
    assert unpacker.take().position == 1
    assert not unpacker.has_more()


def test_corruption_is_an_error_that_names_the_place():
    data = pack(Chunk([b"payload"], [None]), 1, 0, 0).replace(b"payload", b"pAyload")
    with pytest.raises(StreamdError, match=r"events\[3\] is corrupt at or after offset 0"):
        Unpacker(PARTITION, data, [], 0, 1).take()


@pytest.mark.parametrize(("magic", "stamp"), [(0, NO_TIME), (1, 5000)])
@pytest.mark.parametrize("codec", [0, 1])
def test_formats_from_before_kafka_0_11_are_read(magic, stamp, codec):
    builder = LegacyRecordBatchBuilder(magic, codec, 1000)
    builder.append(0, 5000, b"k", b"old")
    _, records, position, _ = Unpacker(PARTITION, bytes(builder.build()), [], 0, 1).take()
    assert (records.values, records.timestamps.tolist(), position) == ([b"old"], [stamp], 1)


def test_a_record_may_have_no_timestamp():
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 1000)
    builder.append(0, -1, None, b"a", [])
    assert Unpacker(PARTITION, bytes(builder.build()), [], 0, 1).take().records.timestamps.tolist() == [NO_TIME]


def test_a_header_that_is_not_text_does_not_stop_the_partition():
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 1000)
    builder.append(0, 1, None, b"a", [("trace", b"\xff"), ("none", None)])
    assert Unpacker(PARTITION, bytes(builder.build()), [], 0, 1).take().records.values == [b"a"]


@pytest.mark.parametrize("compress", [False, True])
def test_a_header_name_that_is_not_text_is_harmless(compress):
    def batch(base, name):
        builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 1000)
        for offset, (key, value) in enumerate([(b"k", b"a"), (None, b"b"), (b"", None)]):
            builder.append(offset, 500 + offset, key, value, [("name", b"x")] if offset == 1 else [])
        data = bytes(builder.build()).replace(b"name", name)
        sealed = b"\0\1" + data[23:61] + gzip.compress(data[61:]) if compress else data[21:]
        return base.to_bytes(8) + (9 + len(sealed)).to_bytes(4) + data[12:17] + calc_crc32c(sealed).to_bytes(4) + sealed

    data = batch(0, b"name") + batch(3, b"na\xffe") + batch(6, b"\xff\xff\xff\xff") + batch(9, b"name")
    records = Unpacker(PARTITION, data, [], 0, 12).take().records
    assert records.offsets.tolist() == list(range(12))
    assert (records.keys, records.values) == (4 * [b"k", None, b""], 4 * [b"a", b"b", None])
    assert records.timestamps.tolist() == 4 * [500, 501, 502]


@pytest.mark.parametrize("compression", [0, 1])
def test_no_value_is_longer_than_the_records_say(compression):
    builder = DefaultRecordBatchBuilder(2, compression, False, -1, -1, -1, 2**20)
    builder.append(0, 0, None, bytes(100_000), [])
    records = Unpacker(PARTITION, bytes(builder.build()), [], 0, 1).take().records
    assert 100_000 <= records.cut(0, 0).longest < 101_000
