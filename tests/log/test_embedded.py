"""What only the embedded log must do: share a file between processes, and look after it."""

import asyncio
import sqlite3
import stat
import subprocess
import sys
from contextlib import asynccontextmanager, closing

import pytest

from streamd.errors import StreamdError
from streamd.log.connect import open_log
from streamd.log.embedded import log as log_module
from streamd.log.embedded import tables
from streamd.log.protocol import Bounds, Partition
from tests.log.driving import Recorder, create, read_all, sharing, values_of, write
from tests.services import eventually

EVENTS = Partition("events", 0)

# Joins a group named after itself, then appends for ever and prints the number of each append that was confirmed.
APPENDER = """
import asyncio, itertools, pathlib, sys
from streamd.log.connect import open_log
from streamd.log.protocol import Partition
from tests.log.driving import sharing, write

async def main(folder, name):
    async with open_log(None, pathlib.Path(folder)) as log, sharing(log, name, [], ""):
        for i in itertools.count():
            await write(log, Partition("events", 0), [f"{name} {i}".encode()] * 10)
            print(i, flush=True)
            await asyncio.sleep(0.002)

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.fixture
def settings():
    return None


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def appender(folder, pytestconfig):
    @asynccontextmanager
    async def running(name):
        command = [sys.executable, "-c", APPENDER, folder, name]
        process = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE, cwd=pytestconfig.rootpath)
        try:
            yield process
        finally:
            process.kill()
            await process.wait()

    return running


def on_disk(folder):
    """Read by another process: closing the file here would drop SQLite's locks."""
    return subprocess.run(["cat", *folder.iterdir()], capture_output=True, check=True).stdout


async def test_processes_write_at_once_and_a_kill_loses_nothing_confirmed(appender, folder):
    async with appender("a") as first, appender("b") as second:
        for process in first, second:
            assert await process.stdout.readuntil(b"\n30\n")
    async with open_log(None, folder) as log:
        rows = await read_all(log, EVENTS)
    assert [offset for offset, _, _ in rows] == list(range(len(rows)))
    for name, process in (b"a", first), (b"b", second):
        confirmed = 31 + len((await process.stdout.read()).split())
        stored = [int(value.split()[1]) for value in values_of(rows) if value.startswith(name)]
        assert stored in ([i for i in range(count) for _ in range(10)] for count in (confirmed, confirmed + 1))


async def test_a_second_daemon_is_refused_until_the_first_dies(log, appender):
    async with appender("owners") as first:
        await first.stdout.readline()
        assert await log.has_members("owners")
        with pytest.raises(StreamdError, match="another streamd is already running as owners"):
            await log.share("owners", ["events"], "http://b", Recorder())
    assert not await log.has_members("owners")
    async with sharing(log, "owners", ["events"], "http://b") as member:
        assert await eventually(lambda: member.mine) == {EVENTS}


async def test_a_locked_file_holds_up_writes_but_not_the_loop(log, folder):
    await write(log, EVENTS, [b"a"])
    with closing(sqlite3.connect(folder / "log.sqlite")) as other:
        other.execute("BEGIN IMMEDIATE")
        blocked = asyncio.create_task(write(log, EVENTS, [b"b"]))
        assert not (await asyncio.wait([blocked], timeout=0.1))[0]
        assert values_of(await read_all(log, EVENTS)) == [b"a"]
    assert await blocked == 1


async def test_trimmed_records_leave_the_disk(log, folder):
    await write(log, EVENTS, [b"forget me" * 10_000])
    await write(log, EVENTS, [b"forget me", b"keep me"], [b"forget me", None])
    assert b"forget me" in on_disk(folder)
    await log.trim(EVENTS, 2)
    assert b"forget me" not in on_disk(folder)
    assert b"keep me" in on_disk(folder)


async def test_trimmed_space_is_used_again(log, folder, monkeypatch):
    monkeypatch.setattr(tables, "TRIM_STEP_BYTES", 1)
    for _ in range(10):
        await log.trim(EVENTS, await write(log, EVENTS, [bytes(600_000)] * 2))
    assert await log.bounds([EVENTS]) == {EVENTS: Bounds(18, 20)}
    assert len(on_disk(folder)) < 3_000_000


async def test_the_daemon_deletes_old_records_unless_their_topic_is_durable(log, monkeypatch):
    [state] = await create(log, "state", durable=True)
    await create(log, "state")
    for partition in state, EVENTS:
        await write(log, partition, [b"a"])
    await log.expire()
    assert await log.bounds([EVENTS]) == {EVENTS: Bounds(0, 1)}

    async def expired():
        return await log.bounds([EVENTS]) == {EVENTS: Bounds(1, 1)}

    monkeypatch.setattr(tables, "RETENTION_MS", -1000)
    monkeypatch.setattr(log_module, "SWEEP_SECONDS", 0)
    async with sharing(log, "owners", [], ""):
        await eventually(expired)
    assert await log.bounds([state]) == {state: Bounds(0, 1)}


async def test_the_size_limit_spares_what_is_still_to_be_read(log, folder, monkeypatch):
    monkeypatch.setattr(tables, "RETENTION_BYTES", 2500)
    results = Partition("results", 0)
    async with open_log(None, folder) as sender:
        for _ in range(5):
            await write(sender, EVENTS, [bytes(1000)])
            await write(log, results, [bytes(1000)])
    for offset, start in (None, 0), (1, 1), (5, 3):
        if offset:
            await log.commit("pipeline", {EVENTS: offset})
        await log.expire()
        assert await log.bounds([EVENTS, results]) == {EVENTS: Bounds(start, 5), results: Bounds(3, 5)}


async def test_a_full_disk_is_a_clear_error_and_harms_nothing(log, folder):
    await write(log, EVENTS, [b"a"])
    await log._store.write(lambda db: db.execute("PRAGMA max_page_count = 20").fetchall())
    with pytest.raises(StreamdError, match=r"log\.sqlite .*disk is full.*free some space") as raised:
        await write(log, EVENTS, [bytes(800_000)])
    assert raised.type is StreamdError
    assert await write(log, EVENTS, [b"b"]) == 1


async def test_files_are_private(log, folder):
    await write(log, EVENTS, [b"a"])
    await log.has_members("owners")
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


async def test_a_file_that_cannot_be_used_is_refused_and_left_alone(tmp_path):
    path = tmp_path / "log.sqlite"

    async def refused(data_dir, message):
        before = path.read_bytes()
        with pytest.raises(StreamdError, match=message):
            async with open_log(None, data_dir):
                pass
        assert path.read_bytes() == before

    with closing(sqlite3.connect(path)) as newer:
        newer.execute("PRAGMA user_version = 99")
    await refused(tmp_path, "has format 99.*upgrade streamd")
    path.write_bytes(b"something else" * 100)
    await refused(tmp_path, "not a database")
    await refused(path, "cannot use the embedded log")


def test_the_embedded_log_does_not_import_aiokafka():
    script = "import sys, streamd.log.connect, streamd.log.embedded.log; sys.exit('aiokafka' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
