"""CPU time to write and read a record: streamd's two logs beside the stock Kafka clients.

python -m benchmarks.fetching [--records N] [--kafka HOST:PORT]
"""

import argparse
import asyncio
import statistics
import tempfile
import time
import uuid
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from pathlib import Path

import confluent_kafka
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from confluent_kafka.admin import AdminClient

from streamd.log.connect import open_log
from streamd.log.protocol import Partition, TopicSpec
from streamd.log.scan import scan
from streamd.log.settings import KafkaSettings
from tests.services.kafka import FULL_SPEED, Cluster

ROUNDS = 3
KEY = b"web-017"
VALUE = b'{"host":"web-017","ts":1790000000123,"cpu":41.52,"mem":63.07,"net":{"rx":18234.5,"tx":9120.25}}'


async def with_streamd(kafka, topic, count, timed):
    """The embedded log if `kafka` is None."""
    partition = Partition(topic, 0)
    with tempfile.TemporaryDirectory() as folder:
        async with open_log(kafka and KafkaSettings(bootstrap_servers=kafka), Path(folder)) as log:
            await log.ensure(TopicSpec(topic))
            writer = await log.writer()
            with timed("write"):
                for _ in range(count // 1000):
                    stored = await writer.append(partition, [VALUE] * 1000, [KEY] * 1000)
                await stored
            await writer.close()
            with timed("read"):
                return sum([len(records) async for records in scan(log, await log.bounds([partition]))])


async def with_aiokafka(kafka, topic, count, timed):
    async with AIOKafkaProducer(bootstrap_servers=kafka, enable_idempotence=True, max_batch_size=900_000) as producer:
        with timed("write"):
            for _ in range(count):
                await producer.send(topic, VALUE, KEY)
            await producer.flush()
    seen = 0
    async with AIOKafkaConsumer(bootstrap_servers=kafka, isolation_level="read_committed") as consumer:
        consumer.assign([TopicPartition(topic, 0)])
        consumer.seek(TopicPartition(topic, 0), 0)
        with timed("read"):
            while seen < count:
                for records in (await consumer.getmany(timeout_ms=1000)).values():
                    seen += len([record.value for record in records])
    return seen


async def with_confluent(kafka, topic, count, timed):
    producer = confluent_kafka.Producer(
        {"bootstrap.servers": kafka, "enable.idempotence": True, "queue.buffering.max.messages": count}
    )
    with timed("write"):
        for _ in range(count):
            producer.produce(topic, VALUE, KEY)
        producer.flush()
    consumer, seen = confluent_kafka.Consumer({"bootstrap.servers": kafka, "group.id": topic}), 0
    consumer.assign([confluent_kafka.TopicPartition(topic, 0, 0)])
    with timed("read"):
        while seen < count:
            seen += len([message.value() for message in consumer.consume(1000, 1)])
    consumer.close()
    return seen


def measure(kafka, count):
    clients = {
        "streamd, Kafka": (with_streamd, kafka),
        "streamd, embedded": (with_streamd, None),
        "aiokafka": (with_aiokafka, kafka),
        "confluent-kafka": (with_confluent, kafka),
    }
    costs, admin = defaultdict(list), AdminClient({"bootstrap.servers": kafka})
    for name in [*clients] * ROUNDS:

        @contextmanager
        def timed(step, name=name):
            start = time.process_time()
            yield
            costs[name, step].append((time.process_time() - start) / count * 1e9)

        (run, servers), topic = clients[name], f"fetching-{uuid.uuid4().hex}"
        seen = asyncio.run(run(servers, topic, count, timed))
        assert seen == count, f"{name} read {seen} of {count} records"
        if servers:
            admin.delete_topics([topic])[topic].result()

    print(f"{'CPU ns per record':20}{'write':>8}{'read':>8}")
    for name in clients:
        print(f"{name:20}" + "".join(f"{statistics.median(costs[name, step]):8.0f}" for step in ("write", "read")))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000, help="rounded up to thousands")
    parser.add_argument("--kafka", help="a broker that creates topics on demand; by default one is started")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        servers = arguments.kafka or stack.enter_context(Cluster(java_options=FULL_SPEED)).bootstrap
        measure(servers, -(-arguments.records // 1000) * 1000)
