import numpy as np
import pytest

from streamd.daemon.store import Claim, FencedError, Store
from streamd.engine import snapshot
from streamd.errors import StreamdError
from streamd.log.protocol import Partition, TopicSpec, writing

STATE = Partition("state", 0)


@pytest.fixture
async def store(log):
    await log.ensure(TopicSpec("state", durable=True))
    return Store(log, STATE)


@pytest.fixture
async def writer(log):
    async with writing(log) as writer:
        yield writer


async def claimed(store, writer):
    await (claim := Claim(store, writer)).take()
    return claim


def state(name):
    return memoryview(snapshot.dumps({"name": name, "rows": np.arange(300_000)}))


async def latest(store):
    return (await store.latest()).state["name"]


async def test_a_topic_that_never_held_a_snapshot_is_a_fresh_start(store, writer):
    await claimed(store, writer)
    assert await store.latest() is None


async def test_a_former_owner_cannot_save(store, writer):
    old = await claimed(store, writer)
    await old.write(state("first"))
    await claimed(store, writer)
    with pytest.raises(FencedError):
        await old.write(state("stale"))
    assert await latest(store) == "first"


async def test_a_manifest_written_after_anothers_claim_does_not_count(store, writer):
    async def take_over():
        await (await claimed(store, writer)).write(state("new"))

    with pytest.raises(FencedError):
        await (await claimed(store, writer)).write(state("stale"), before_manifest=take_over)
    assert await latest(store) == "new"


async def test_a_former_owners_stray_write_does_not_break_a_save(store, writer):
    former = [await claimed(store, writer)]

    async def stray():
        if former:
            with pytest.raises(FencedError):
                await former.pop().write(state("stale"))

    await (await claimed(store, writer)).write(state("new"), before_manifest=stray)
    assert await latest(store) == "new"


async def test_an_owner_whose_writes_were_trimmed_away_is_fenced(store, writer):
    old = await claimed(store, writer)
    await store.log.trim(STATE, (await (await claimed(store, writer)).write(state("new"))).first)
    with pytest.raises(FencedError):
        await old.verify()


async def test_a_damaged_snapshot_gives_way_to_the_one_before(store, writer):
    claim = await claimed(store, writer)
    await claim.write(state("sound"))
    await claim.write(state("cut short")[:-8])
    assert await latest(store) == "sound"


@pytest.mark.parametrize("kept", [0, 1, 2])
async def test_losing_every_snapshot_is_loud(store, writer, kept):
    manifest = await (await claimed(store, writer)).write(state("only"))
    await store.log.trim(STATE, manifest.offset + 1 - kept)
    with pytest.raises(StreamdError, match="no sound snapshot"):
        await store.latest()
