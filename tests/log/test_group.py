"""Several members of one group, on Kafka."""

import asyncio
import signal
import sys

import pytest

from streamd.errors import StreamdError
from streamd.log.connect import open_log
from streamd.log.settings import KafkaSettings
from tests.log.driving import Recorder, create, sharing
from tests.services import eventually

MEMBER = """
import asyncio, sys
from streamd.log.kafka.log import KafkaLog
from streamd.log.settings import KafkaSettings
from tests.log.driving import Recorder

log = KafkaLog(KafkaSettings(bootstrap_servers=sys.argv[1], session_timeout="2s"))
asyncio.run(log.share(sys.argv[2], [sys.argv[2]], "http://other", Recorder()))
"""


def urls(member):
    return sorted(member.assignment.owners.values()) if member.assignment else []


async def test_members_split_the_partitions_know_the_owners_and_take_over(kafka, tmp_path, topic):
    # The session outlasts the test, so only a member that leaves by itself is replaced.
    async with open_log(KafkaSettings(bootstrap_servers=kafka, session_timeout="10m"), tmp_path) as log:
        partitions = await create(log, topic, 4)
        async with sharing(log, topic, [topic], "http://a") as first:
            await eventually(lambda: len(first.mine) == 4)
            async with sharing(log, topic, [topic], "http://b") as second:
                await eventually(lambda: len(first.mine) == len(second.mine) == 2)
                owners = dict.fromkeys(first.mine, "http://a") | dict.fromkeys(second.mine, "http://b")
                assert first.assignment.owners == second.assignment.owners == owners
                assert set(owners) == set(partitions)
            await eventually(lambda: len(first.mine) == 4)
    assert first.calls == ["assigned", "revoked", "assigned", "revoked", "assigned"]


async def test_nothing_is_handed_over_until_its_owner_has_saved(kafka, tmp_path, topic):
    class SlowSaver(Recorder):
        async def revoked(self):
            await asyncio.sleep(4)  # Longer than the session.
            self.calls.append("saved")

    async with open_log(KafkaSettings(bootstrap_servers=kafka, session_timeout="3s"), tmp_path) as log:
        await create(log, topic, 2)
        async with sharing(log, topic, [topic], "http://a", SlowSaver()) as first:
            await eventually(lambda: first.mine)
            async with sharing(log, topic, [topic], "http://b") as second:
                await eventually(lambda: second.assignment)
                assert "saved" in first.calls
                assert len(second.mine) == 1


async def test_a_frozen_member_is_replaced_and_rejoins_when_it_wakes(kafka, kafka_log, topic, pytestconfig):
    await create(kafka_log, topic, 2)
    other = await asyncio.create_subprocess_exec(sys.executable, "-c", MEMBER, kafka, topic, cwd=pytestconfig.rootpath)
    try:
        async with sharing(kafka_log, topic, [topic], "http://a") as member:
            await eventually(lambda: urls(member) == ["http://a", "http://other"])
            other.send_signal(signal.SIGSTOP)
            await eventually(lambda: urls(member) == ["http://a", "http://a"])
            other.send_signal(signal.SIGCONT)
            await eventually(lambda: urls(member) == ["http://a", "http://other"])
    finally:
        other.kill()
        await other.wait()


async def test_a_session_timeout_that_the_broker_forbids_is_named(kafka, tmp_path, topic):
    async with open_log(KafkaSettings(bootstrap_servers=kafka, session_timeout="1h"), tmp_path) as log:
        with pytest.raises(StreamdError, match=r"kafka\.session_timeout is outside"):
            await log.share(topic, [topic], "http://a", Recorder())
