import numpy as np
import pytest

from streamd.daemon.saves import chain
from streamd.daemon.saves.store import Claim, FencedError, Store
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
    return [snapshot.dumps({"name": name, "rows": np.arange(300_000)})]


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
    await claim.write([state("cut short")[0][:-8]])
    assert await latest(store) == "sound"


@pytest.mark.parametrize("kept", [0, 1, 2])
async def test_losing_every_snapshot_is_loud(store, writer, kept):
    manifest = await (await claimed(store, writer)).write(state("only"))
    await store.log.trim(STATE, manifest.offset + 1 - kept)
    with pytest.raises(StreamdError, match="no sound snapshot"):
        await store.latest()


class Saving:
    """A state that grows and changes a little for each save."""

    def __init__(self, claim):
        self._claim, self.chain, self._rows = claim, chain.ChainWriter(), np.zeros((60_000, 3))
        self.manifests, self.written = [], []

    async def save(self, damaged=False, before_manifest=None):
        number = len(self.manifests)
        self._rows[(7919 * number) % 50_000] = number + 1
        self.state = {"name": "x" * (number % 9), "number": number, "model": {"rows": self._rows[: 50_000 + number]}}
        self.chain.copy(self.state, whole=False)
        save = self.chain.seal()
        data = bytearray(b"".join(save.data))
        data[len(data) // 2] ^= damaged
        base = None if save.whole else self.manifests[-1].needs
        self.manifests.append(await self._claim.write([data], before_manifest, size=save.size, base=base))
        self.written.append(len(data))


async def test_saves_cost_what_changed_and_restore_exactly(store, writer, monkeypatch):
    monkeypatch.setattr(chain, "MOST_LINKS", 5)
    saving = Saving(await claimed(store, writer))
    for _ in range(14):
        await saving.save()
        manifest, stored = await store.latest()
        assert (manifest, snapshot.dumps(stored)) == (saving.manifests[-1], snapshot.dumps(saving.state))
    assert [number for number, size in enumerate(saving.written) if size > 1000] == [0, 6, 12]


async def test_nothing_of_a_sketch_is_saved(store, writer):
    saving = Saving(await claimed(store, writer))
    await saving.save()
    saving.chain.sketch(snapshot.body(saving.state | {"model": {"rows": np.random.default_rng(0).random((50_000, 3))}}))
    await saving.save()
    assert snapshot.dumps((await store.latest()).state) == snapshot.dumps(saving.state)


@pytest.mark.parametrize(("damaged", "restored"), [(0, 8), (2, 8), (6, 5), (7, 6), (8, 7)])
async def test_a_damaged_save_in_a_chain_gives_way_to_the_one_before(store, writer, monkeypatch, damaged, restored):
    monkeypatch.setattr(chain, "MOST_LINKS", 5)
    saving = Saving(await claimed(store, writer))
    for number in range(9):
        await saving.save(damaged=number == damaged)
    assert (await store.latest()).state["number"] == restored


async def test_a_former_owners_stray_write_does_not_break_a_chain(store, writer):
    former, saving = [await claimed(store, writer)], Saving(await claimed(store, writer))

    async def stray():
        if former:
            with pytest.raises(FencedError):
                await former.pop().write(state("stale"))

    for before_manifest in (None, stray, None):
        await saving.save(before_manifest=before_manifest)
    assert snapshot.dumps((await store.latest()).state) == snapshot.dumps(saving.state)
