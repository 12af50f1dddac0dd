"""What only Kafka can do to a reader or a writer. librdkafka is the other party."""

import asyncio
import contextlib
import time

import cramjam
import psutil
import pytest
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic

from streamd.errors import StreamdError, UnavailableError
from streamd.log.kafka import brokers, lanes, messages, producer
from streamd.log.kafka import reader as reader_module
from streamd.log.protocol import Bounds, Partition, TopicSpec, reading, writing
from streamd.log.writer import Chunk
from tests.log.driving import create, read_all, read_to, resealed, sharing, values_of, write
from tests.services import eventually

CODECS = ["gzip", "snappy", "lz4", "zstd"]
VALUES = [b'{"host": "web-%d", "cpu": 0.5}' % i for i in range(1000)]


@pytest.fixture
def admin(kafka):
    return AdminClient({"bootstrap.servers": kafka})


@pytest.fixture
def configured(admin, kafka_log, topic):
    """Creates the test's topic with given settings."""

    async def make(settings):
        admin.create_topics([NewTopic(topic, 1, config=settings)])[topic].result()
        await eventually(lambda: kafka_log.partitions(topic))
        return Partition(topic, 0)

    return make


def transactional(kafka, name):
    client = Producer({"bootstrap.servers": kafka, "transactional.id": name})
    client.init_transactions(60)
    return client


def produce(client, topic, *values, key=None):
    for value in values:
        client.produce(topic, value, key)
    assert client.flush(60) == 0


async def stored_batches(log, partition):
    """The batches as the broker holds them, to show that a test has set up what it says."""
    (leader,) = await log._brokers.leaders([partition])
    request = FetchRequest(0, 1, 2**24, 0, messages.by_topic({partition: (0, 2**24)}))
    [(_, [*_, data])] = messages.by_partition((await log._brokers.send(leader, request)).topics)
    return list(iter(MemoryRecords(data).next_batch, None))


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("set_on", ["producer", "topic"])
async def test_every_codec_is_read(kafka, kafka_log, configured, topic, codec, set_on):
    partition = await configured({"compression.type": codec} if set_on == "topic" else {})
    if set_on == "topic":
        await write(kafka_log, partition, VALUES)
    else:
        produce(Producer({"bootstrap.servers": kafka, "compression.type": codec, "linger.ms": 100}), topic, *VALUES)
    assert CODECS.index(codec) + 1 in [batch.compression_type for batch in await stored_batches(kafka_log, partition)]
    assert values_of(await read_all(kafka_log, partition)) == VALUES


async def test_a_well_compressed_backlog_comes_a_megabyte_at_a_time(kafka_log, configured):
    partition = await configured({"compression.type": "zstd"})
    await write(kafka_log, partition, [bytes(1000)] * 20_000)
    async with reading(kafka_log, {partition: 0}) as reader:
        [first] = await reader.read(30)
        assert len(first.records) < 2100
        assert len(first.records) + len(await read_to(reader, partition, 20_000)) == 20_000


async def test_another_client_reads_what_was_written_and_committed(kafka, kafka_log, topic):
    [partition] = await create(kafka_log, topic)
    await write(kafka_log, partition, [b"a", b"b", None], [b"k", None, b"gone"])
    await kafka_log.commit(topic, {partition: 1})
    with contextlib.closing(Consumer({"bootstrap.servers": kafka, "group.id": topic, "check.crcs": True})) as consumer:
        consumer.assign([TopicPartition(topic, 0)])
        assert [(m.key(), m.value()) for m in consumer.consume(2, 60)] == [(None, b"b"), (b"gone", None)]


async def test_only_committed_transactions_are_seen(kafka, kafka_log, topic):
    [partition] = await create(kafka_log, topic)
    first, second = transactional(kafka, f"{topic}-1"), transactional(kafka, f"{topic}-2")
    for client in first, second:
        client.begin_transaction()
    produce(first, topic, b"aborted")
    produce(second, topic, b"kept 1")
    produce(first, topic, b"aborted")
    await write(kafka_log, partition, [b"plain"])
    assert await kafka_log.bounds([partition]) == {partition: Bounds(0, 0)}

    first.abort_transaction(60)
    second.commit_transaction(60)
    first.begin_transaction()
    produce(first, topic, b"kept 2")
    first.commit_transaction(60)
    for start, expected in (0, [b"kept 1", b"plain", b"kept 2"]), (2, [b"plain", b"kept 2"]):
        async with reading(kafka_log, {partition: start}) as reader:
            assert values_of(await read_to(reader, partition, 8)) == expected


async def test_a_compacted_transactional_topic_is_read_to_its_end(kafka, kafka_log, configured, topic):
    eager = {"segment.ms": "100", "min.cleanable.dirty.ratio": "0", "delete.retention.ms": "0"}
    partition = await configured({"cleanup.policy": "compact"} | eager)
    client = transactional(kafka, topic)
    client.begin_transaction()
    produce(client, topic, b"aborted", key=b"d")
    transactional(kafka, topic)  # A successor aborts the transaction, with a marker that compaction keeps but empties.
    await write(kafka_log, partition, [b"1", b"replaced", b"2", b"3"], [b"a", b"b", b"c", b"b"])

    async def marker_is_empty():
        await write(kafka_log, partition, [b"filler"], [b"z"])  # Only a segment that has been rolled is compacted.
        return any(batch.is_control_batch and not list(batch) for batch in await stored_batches(kafka_log, partition))

    await eventually(marker_is_empty)
    rows = [row for row in await read_all(kafka_log, partition) if row[1] != b"z"]
    assert [row[1:] for row in rows] == [(b"a", b"1"), (b"c", b"2"), (b"b", b"3")]
    assert [offset - rows[0][0] for offset, _, _ in rows] == [0, 2, 3]


async def test_the_brokers_timestamp_is_used_where_the_topic_says_so(kafka, kafka_log, configured, topic):
    partition = await configured({"message.timestamp.type": "LogAppendTime"})
    client = Producer({"bootstrap.servers": kafka})
    client.produce(topic, b"a", timestamp=1000)
    client.flush(60)
    async with reading(kafka_log, {partition: 0}) as reader:
        [fetched] = await reader.read(30)
    assert fetched.records.timestamps[0] > 1.7e12


async def test_a_recreated_topic_is_never_read_from_the_old_offsets(admin, kafka_log, topic):
    [partition] = await create(kafka_log, topic)
    await write(kafka_log, partition, [b"old"])
    old = await kafka_log.topic_id(topic)
    async with reading(kafka_log, {partition: 0}) as reader:
        await read_to(reader, partition, 1)
        admin.delete_topics([topic])[topic].result()

        async def gone():
            return await kafka_log.partitions(topic) is None

        await eventually(gone)
        await create(kafka_log, topic)
        await write(kafka_log, partition, [b"new", b"new"])
        assert await kafka_log.topic_id(topic) not in ("", old)
        with pytest.raises(UnavailableError, match="deleted and created again"):
            await reader.read(30)


async def test_using_a_missing_topic_fails_and_does_not_create_it(kafka_log, topic, monkeypatch):
    for module in brokers, reader_module:
        monkeypatch.setattr(module, "PATIENCE_SECONDS", 0.3)
    partition = Partition(topic, 0)
    async with reading(kafka_log, {partition: 0}) as reader:
        for call in reader.read(60), write(kafka_log, partition, [b"a"]), kafka_log.bounds([partition]):
            with pytest.raises(UnavailableError, match=f"Kafka has no {topic}"):
                await call
    assert await kafka_log.partitions(topic) is None


async def test_a_broker_without_topic_ids_is_understood(kafka_log, topic, monkeypatch):
    prepare = messages.MetadataRequest.prepare
    monkeypatch.setattr(messages.MetadataRequest, "prepare", lambda request, _: prepare(request, {3: (0, 9)}))
    assert await kafka_log.partitions(topic) is None
    [partition] = await create(kafka_log, topic)
    await write(kafka_log, partition, [b"a"])
    assert (await kafka_log.topic_id(topic), values_of(await read_all(kafka_log, partition))) == ("", [b"a"])


async def test_a_durable_topic_keeps_everything_and_frees_what_is_trimmed(admin, kafka_log, topic):
    await create(kafka_log, topic, durable=True)
    [described] = admin.describe_configs([ConfigResource("topic", topic)]).values()
    expected = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1", "segment.ms": "600000"}
    assert {key: described.result()[key].value for key in expected} == expected


@pytest.mark.parametrize(
    ("setting", "value", "right"),
    [
        ("cleanup.policy", "compact", "delete"),
        ("retention.ms", "86400000", "-1"),
        ("retention.bytes", "1000", "-1"),
        ("max.message.bytes", "65536", "1048588"),
    ],
)
async def test_a_durable_topic_that_could_lose_records_is_refused(kafka_log, configured, topic, setting, value, right):
    await configured({"retention.ms": "-1", setting: value})
    with pytest.raises(StreamdError, match=f"{topic} .* has {setting}={value}: set {setting}={right} on it"):
        await kafka_log.ensure(TopicSpec(topic, durable=True))


async def test_a_bad_topic_name_is_refused(kafka_log):
    with pytest.raises(StreamdError, match="may hold only letters"):
        await kafka_log.ensure(TopicSpec("no spaces"))


async def test_nothing_is_written_after_a_refused_batch(kafka_log, configured):
    partition = await configured({"max.message.bytes": "1000"})
    async with writing(kafka_log) as writer:
        receipts = [await writer.append(partition, values) for values in ([bytes(600_000)] * 2, [b"later"])]
        for receipt in receipts:
            with pytest.raises(StreamdError, match=r"max\.message\.bytes"):
                await receipt
    assert await kafka_log.bounds([partition]) == {partition: Bounds(0, 0)}


async def test_a_batch_whose_answer_is_lost_is_stored_once(kafka_log, topic, monkeypatch):
    [partition] = await create(kafka_log, topic)
    send, answers = brokers.Brokers.send, []

    async def lose_every_other_answer(self, address, request, wait=0.0):
        response = await send(self, address, request, wait)
        if isinstance(request, ProduceRequest):
            answers.append(response)
            if len(answers) % 2:
                raise UnavailableError("lost")
        return response

    monkeypatch.setattr(brokers.Brokers, "send", lose_every_other_answer)
    async with writing(kafka_log) as writer:
        assert [await (await writer.append(partition, [value])) for value in (b"a", b"b")] == [0, 1]
    assert len(answers) >= 4
    assert values_of(await read_all(kafka_log, partition)) == [b"a", b"b"]


async def test_sequence_numbers_wrap(kafka_log, topic):
    [partition] = await create(kafka_log, topic)
    await write(kafka_log, partition, [b"a"])
    old = producer.Producer(kafka_log._brokers)
    old._sequences[partition] = 2**31 - 3
    chunks = {partition: Chunk([b"b", b"c"], [None, None])}
    assert [(await old.write(chunks))[partition] for _ in range(3)] == [1, 3, 5]


async def test_offsets_cannot_be_stored_in_a_group_that_has_members(kafka_log, topic):
    [partition] = await create(kafka_log, topic)
    async with sharing(kafka_log, topic, [topic], "http://a") as member:
        await eventually(lambda: member.mine)
        with pytest.raises(StreamdError, match="another application is a member"):
            await asyncio.wait_for(kafka_log.commit(topic, {partition: 1}), 60)


async def test_a_small_batch_that_expands_to_gigabytes_costs_only_itself(kafka_log, topic, monkeypatch):
    [partition] = await create(kafka_log, topic)
    await write(kafka_log, partition, [b"before"])
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 2**30)
    for place in range(80):  # The broker expands it too, so this is only just past the limit.
        builder.append(place, 1_800_000_000, None, bytes(2**20), [])
    batch = bytes(builder.build())
    with monkeypatch.context() as patch:
        patch.setattr(producer, "pack", lambda *_: resealed(batch, bytes(cramjam.zstd.compress(batch[61:])), 4))
        await write(kafka_log, partition, [b"replaced"])
    await write(kafka_log, partition, [b"after"])
    assert await read_all(kafka_log, partition) == [(0, None, b"before"), (80, None, b""), (81, None, b"after")]


async def test_many_tasks_share_a_few_connections(kafka, kafka_log, topic, monkeypatch):
    def connections():
        port = int(kafka.rpartition(":")[2])
        return sum(one.raddr[1:] == (port,) for one in psutil.Process().net_connections())

    async def task(partition):
        async with reading(kafka_log, {partition: 0}) as reader:
            assert await reader.read(0.2) == []
            await kafka_log.bounds([partition])
            waiting.append(partition)
            return values_of(await read_to(reader, partition, 2))

    monkeypatch.setattr(lanes, "LANES", 4)
    partitions, waiting, before = await create(kafka_log, topic, 60), [], connections()
    tasks = [asyncio.create_task(task(partition)) for partition in 2 * partitions]  # as two pipelines would
    await eventually(lambda: len(waiting) == len(tasks))
    for suffix in b"a", b"b":
        await asyncio.gather(*(write(kafka_log, one, [b"%d" % one.number + suffix]) for one in partitions))
        assert connections() - before <= lanes.LANES + 3 * brokers.POOL_SIZE + 2
    assert await asyncio.gather(*tasks) == 2 * [[b"%da" % number, b"%db" % number] for number in range(60)]


async def test_a_broker_that_cannot_compare_epochs_reports_no_truncation(kafka_log, topic, monkeypatch):
    [partition] = await create(kafka_log, topic)
    await write(kafka_log, partition, [b"a"])
    assert await kafka_log.truncations({partition: 5}, {partition: 0}) == {partition: 1}
    prepare = messages.EpochEndRequest.prepare
    monkeypatch.setattr(messages.EpochEndRequest, "prepare", lambda request, _: prepare(request, {}))
    assert await kafka_log.truncations({partition: 5}, {partition: 0}) == {}


async def test_a_steady_flow_is_read_in_batches_and_to_its_end(kafka_log, topic, monkeypatch):
    monkeypatch.setattr(lanes, "_GATHERING", gathering := 0.2)
    (partition,) = await create(kafka_log, topic)

    async def trickle():
        async with writing(kafka_log) as writer:
            for value in VALUES[:50]:
                await (await writer.append(partition, [value]))

    async with reading(kafka_log, {partition: 0}) as reader:
        await reader.read(0.1)  # it finds the end, and waits there
        began, sending, batches = time.monotonic(), asyncio.create_task(trickle()), []
        while sum(map(len, batches)) < 50:
            batches += [list(fetched.records.values) for fetched in await reader.read(1)]
        await sending
    assert [value for batch in batches for value in batch] == VALUES[:50]
    assert len(batches) <= 3 + (time.monotonic() - began) / gathering
