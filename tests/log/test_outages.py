"""Brokers that die, stall and come back."""

import asyncio

import pytest

from streamd.errors import UnavailableError
from streamd.log import writer as writer_module
from streamd.log.connect import open_log
from streamd.log.kafka import brokers
from streamd.log.kafka import reader as reader_module
from streamd.log.protocol import Partition, reading, writing
from streamd.log.settings import KafkaSettings
from tests.log.driving import create, read_to, sharing, values_of, write
from tests.services import eventually, free_port
from tests.services.kafka import Cluster

QUICK_FAILOVER = {"broker.session.timeout.ms": 4000, "broker.heartbeat.interval.ms": 500}


def patience(monkeypatch, seconds):
    for module in brokers, reader_module:
        monkeypatch.setattr(module, "PATIENCE_SECONDS", seconds)


async def test_a_dead_address_is_named_and_a_live_one_beside_it_is_used(kafka, tmp_path, topic):
    dead = f"127.0.0.1:{free_port()}"
    async with open_log(KafkaSettings(bootstrap_servers=dead), tmp_path) as log:
        with pytest.raises(UnavailableError, match=f"cannot reach Kafka at {dead}: the connection was refused"):
            await log.partitions(topic)
    async with open_log(KafkaSettings(bootstrap_servers=f"{dead},{kafka}"), tmp_path) as log:
        assert await create(log, topic) == [Partition(topic, 0)]


async def test_a_server_that_never_answers_hangs_nothing(tmp_path, monkeypatch):
    accepted = []
    async with await asyncio.start_server(lambda _, peer: accepted.append(peer), "127.0.0.1", port := free_port()):
        async with open_log(KafkaSettings(bootstrap_servers=f"127.0.0.1:{port}"), tmp_path) as log:
            monkeypatch.setattr(writer_module, "CLOSE_SECONDS", 0.1)
            async with writing(log) as writer, reading(log, {Partition("t", 0): 0}) as reader:
                receipt = await writer.append(Partition("t", 0), [b"a"])
                assert await reader.read(0.1) == []
            with pytest.raises(UnavailableError, match="closed before its records were stored"):
                await receipt
            monkeypatch.setattr(brokers, "REQUEST_SECONDS", 0.2)
            with pytest.raises(UnavailableError, match="no answer in"):
                await log.partitions("t")
        for peer in accepted:
            peer.close()


async def test_a_server_that_is_not_kafka_is_a_clear_error(tmp_path):
    def answer(_, peer):
        peer.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        peer.close()

    async with (
        await asyncio.start_server(answer, "127.0.0.1", port := free_port()),
        open_log(KafkaSettings(bootstrap_servers=f"127.0.0.1:{port}"), tmp_path) as log,
    ):
        with pytest.raises(UnavailableError, match=r"closed the connection; check kafka\.bootstrap_servers"):
            await log.partitions("t")


async def test_an_outage_is_reported_and_everything_resumes_after_it(tmp_path, topic, monkeypatch):
    with Cluster(properties=QUICK_FAILOVER) as cluster:
        async with open_log(KafkaSettings(bootstrap_servers=cluster.bootstrap), tmp_path) as log:
            [partition] = await create(log, topic)
            await write(log, partition, [b"before"])
            async with sharing(log, topic, [topic], "http://a") as member, reading(log, {partition: 0}) as reader:
                await eventually(lambda: member.mine)
                await read_to(reader, partition, 1)
                cluster.kill(0)
                patience(monkeypatch, 0.3)
                for call in reader.read(60), write(log, partition, [b"lost"]), log.bounds([partition]):
                    with pytest.raises(UnavailableError, match="cannot reach Kafka"):
                        await call

                patience(monkeypatch, 200)
                written = asyncio.create_task(write(log, partition, [b"during"]))
                await asyncio.to_thread(cluster.start, 0)
                assert await written == 1
                async with reading(log, {partition: 1}) as second:
                    assert values_of(await read_to(second, partition, 2)) == [b"during"]
                await create(log, topic, 2)
                await eventually(lambda: len(member.mine) == 2)


async def test_a_killed_leader_costs_no_record_and_repeats_none(tmp_path, topic, monkeypatch):
    patience(monkeypatch, 200)
    with Cluster(3, properties=QUICK_FAILOVER) as cluster:
        async with open_log(KafkaSettings(bootstrap_servers=cluster.bootstrap), tmp_path) as log:
            partitions = await create(log, topic, 3, durable=True)
            values = [b"%d" % i for i in range(40)]
            async with writing(log) as writer, reading(log, dict.fromkeys(partitions, 0)) as reader:
                seen = {partition: [] for partition in partitions}

                async def follow():
                    while min(map(len, seen.values())) < len(values):
                        for fetched in await reader.read(1):
                            seen[fetched.partition] += fetched.records.values

                following = asyncio.create_task(follow())
                for offset, value in enumerate(values):
                    receipts = [await writer.append(partition, [value]) for partition in partitions]
                    if offset == 20:
                        leader = str(log._brokers.known_leader(partitions[0]) or cluster.address())
                        cluster.kill(cluster.bootstrap.split(",").index(leader))
                    assert await asyncio.gather(*receipts) == [offset] * 3
                await following
            assert seen == dict.fromkeys(partitions, values)
