"""Warm copies, on a real broker: several daemons in the test's own event loop, which call each other directly."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from streamd.daemon.queries.combine import first_answer
from streamd.daemon.saves.stored import StoredPipeline
from streamd.daemon.tasks.keeper import Keeper
from streamd.errors import NotFoundError, UnavailableError
from streamd.log.connect import open_log
from streamd.log.settings import KafkaSettings
from tests.daemon.rig import Rig, Wrapped
from tests.harness import Harness
from tests.services import eventually
from tests.services.streamd import unique
from tests.streams import settings_of, stream

pytestmark = pytest.mark.usefixtures("quick")

EVENTS = stream(600)
ALICE = [event | {"user": "alice"} for event in stream(20, seed=1)]


class Instance(Rig):
    def __init__(self, log, settings, name, peers):
        super().__init__(log, {"movies": settings}, name)
        self.url, self.forward, self._peers = f"http://instance-{len(peers)}", self._forward, peers
        self.reads, self.forwarded = asyncio.Event(), 0
        self.reads.set()
        peers[self.url] = self

    async def bounds(self, partitions):
        found = await self.log.bounds(partitions)
        await self.reads.wait()
        return found

    async def _forward(self, url, call):
        self.forwarded += 1
        if self._peers[url].run.done():
            raise UnavailableError("it does not answer")
        return await self._peers[url].daemon.router.answer(call)

    def gauge(self, name):
        return self.daemon.metrics.registry.get_sample_value(f"streamd_{name}", {"pipeline": "movies", "task": "0"})

    def offers(self, user):
        return self.query("movies", "recommendations", user=user)

    async def own_offers(self, user):
        """None unless this instance answered by itself."""
        before, offers = self.forwarded, await self.offers(user)
        return offers if self.forwarded == before else None


@pytest.fixture
async def trio(kafka, tmp_path):
    """The owner, its standby, and an instance with no copy."""
    settings, name, peers = settings_of("movies", unique("in"), standbys=1), unique(), {}
    async with AsyncExitStack() as stack:
        for _ in range(3):
            log = await stack.enter_async_context(open_log(KafkaSettings(bootstrap_servers=kafka), tmp_path))
            instance = Instance(log, settings, name, peers)
            await stack.enter_async_context(instance.running(Wrapped(log, bounds=instance.bounds)))
            await eventually(lambda: not instance.daemon.problems(), 200)  # noqa: B023
        await instance.produce(settings.topic, EVENTS + ALICE)
        await instance.wait_for("movies", events=620)

        def roles():
            return [(each.gauge("task_up"), each.gauge("standby_up")) for each in peers.values()]

        wanted = [(1, None), (None, 1), (None, None)]
        found = await eventually(lambda: set(now := roles()) == set(wanted) and now)
        owner, standby, third = ([*peers.values()][found.index(role)] for role in wanted)
        await agree(standby, await owner.offers("alice"))
        yield owner, standby, third


async def agree(standby, offers, user="alice"):
    async def same():
        return await standby.own_offers(user) == offers

    await eventually(same, ignoring=UnavailableError)


async def test_queries_go_on_unbroken_when_the_owner_dies(trio):
    owner, standby, third = trio
    offers = await owner.offers("alice")
    assert offers != await owner.offers("nobody")
    owner.run.cancel()
    await asyncio.wait([owner.run])

    async def taken_over():
        if standby.gauge("standby_up"):  # on a busy machine, its lease may lapse for a moment
            assert [await each.offers("alice") for each in (standby, third)] == [offers] * 2
            answered.append(True)
        return standby.gauge("task_up") or third.gauge("task_up")

    answered = []
    await eventually(taken_over)
    assert answered
    assert (await third.wait_for("movies", caught_up=True))["events"] == 620


async def test_an_owner_that_lags_answers_only_if_no_standby_can(trio, monkeypatch):
    owner, standby, _ = trio
    offers = await owner.offers("alice")
    monkeypatch.setattr(Keeper, "caught_up", False)
    assert await owner.own_offers("alice") is None
    standby.run.cancel()
    await asyncio.wait([standby.run])
    assert await owner.offers("alice") == offers


async def test_no_copy_serves_what_was_erased_even_if_it_is_cut_off(trio):
    owner, standby, _ = trio
    standby.reads.clear()
    await owner.daemon.router.command("movies", "forget", {"user": "alice"})
    assert await standby.offers("alice") == await owner.offers("nobody")
    standby.reads.set()
    await agree(standby, await owner.offers("nobody"))


async def test_a_copy_follows_an_import(trio):
    owner, standby, _ = trio
    (other := Harness(owner.pipelines["movies"])).feed(stream(100, seed=2))
    await StoredPipeline(owner.log, owner.names, "movies", other.settings).load(other.snapshot(), "latest")
    await agree(standby, other.query("recommendations", user="user-1"), "user-1")


async def test_the_next_way_is_tried_when_one_is_unavailable_or_slow():
    def way(outcome):
        async def ask():
            if isinstance(outcome, Exception):
                raise outcome
            return outcome or await asyncio.Future()

        return ask

    down = way(UnavailableError("the owner is down"))
    assert await first_answer([down, way(None), way("answer")]) == "answer"
    with pytest.raises(NotFoundError):
        await first_answer([way(NotFoundError()), way("answer")])
    with pytest.raises(UnavailableError, match="the owner"):
        await first_answer([down, way(UnavailableError("so is the copy"))])
