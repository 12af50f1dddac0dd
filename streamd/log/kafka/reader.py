"""Reads partitions from given offsets, with one fetch in flight to each leader."""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from aiokafka.protocol.fetch import FetchRequest

from streamd.errors import UnavailableError
from streamd.log.kafka import codes
from streamd.log.kafka.batches import Unpacker
from streamd.log.kafka.brokers import PATIENCE_SECONDS, Brokers
from streamd.log.kafka.messages import READ_COMMITTED, by_partition, by_topic
from streamd.log.kafka.security import Address
from streamd.log.protocol import Fetched, OutOfRangeError, Partition

PARTITION_BYTES = 2**20
RESPONSE_BYTES = 16 * 2**20
LONG_WAIT = 5.0
"""Seconds that a broker holds a fetch with nothing to give. It answers as soon as a record arrives."""
SHORT_WAIT = 0.1
"""For a fetch that leaves partitions out, since they cannot be fetched until it returns."""
RETRY_PAUSE = 0.2


class _Flight(NamedTuple):
    task: asyncio.Task[None]
    partitions: list[Partition]
    wait: float


class KafkaReader:
    """A partition goes round: in flight, held as bytes, ready as columns, read. Cancelling `read` loses nothing."""

    def __init__(self, brokers: Brokers) -> None:
        self._brokers = brokers
        self._positions: dict[Partition, int] = {}
        self._flights: dict[Address | None, _Flight] = {}
        """By leader. The flight under None looks for the leaders that are not known."""
        self._held: dict[Partition, Unpacker] = {}
        self._ready: dict[Partition, Fetched] = {}
        self._out_of_range: set[Partition] = set()
        self._failing_since: dict[Partition, float] = {}
        self._topic_ids: dict[str, str] = {}
        self._news = asyncio.Event()

    def seek(self, positions: Mapping[Partition, int]) -> None:
        for flight in self._flights.values():
            if not flight.task.cancel():
                flight.task.exception()  # Whatever went wrong is no longer of interest.
        self._positions = {partition: int(position) for partition, position in positions.items()}
        for state in self._flights, self._held, self._ready, self._out_of_range, self._failing_since, self._topic_ids:
            state.clear()
        self._news.set()

    async def read(self, timeout: float, only: Sequence[Partition] | None = None) -> list[Fetched]:
        deadline = time.monotonic() + timeout
        while True:
            self._news.clear()
            self._land()
            wanted = list(self._positions if only is None else only)
            any_ready = self._unpack(wanted)
            self._launch(ahead=any_ready)
            left = deadline - time.monotonic()
            if any_ready or left <= 0:
                # Two turns of the loop send the next fetch, so that the broker works while the caller does.
                await asyncio.sleep(0)
                await asyncio.sleep(0)
                return [self._ready.pop(partition) for partition in wanted if partition in self._ready]
            with suppress(TimeoutError):
                async with asyncio.timeout(left):
                    await self._news.wait()

    async def close(self) -> None:
        self.seek({})

    def _land(self) -> None:
        for leader, flight in list(self._flights.items()):
            if flight.task.done():
                del self._flights[leader]
                flight.task.result()
        # Fetches name a topic, so one that was deleted and made again would otherwise be read from the old offsets.
        for name in {partition.topic for partition in self._positions} & self._brokers.topics.keys():
            identity = self._brokers.topics[name].id
            if self._topic_ids.setdefault(name, identity) != identity:
                raise UnavailableError(f"topic {name} was deleted and created again")

    def _unpack(self, wanted: list[Partition]) -> bool:
        for partition in wanted:
            if partition in self._ready:
                continue
            if partition in self._out_of_range:
                raise OutOfRangeError(partition, self._positions[partition])
            if unpacker := self._held.get(partition):
                self._ready[partition] = fetched = unpacker.take()
                self._positions[partition] = fetched.position
                if not unpacker.has_more():
                    del self._held[partition]
        return not self._ready.keys().isdisjoint(wanted)

    def _launch(self, ahead: bool) -> None:
        """Fetch each partition that needs it. `ahead` says that the caller has records to work on meanwhile."""
        busy = self._out_of_range.union(self._held, *(flight.partitions for flight in self._flights.values()))
        free: defaultdict[Address | None, list[Partition]] = defaultdict(list)
        for partition in self._positions:
            if partition not in busy:
                free[self._brokers.known_leader(partition)].append(partition)
        partial = self._held or None in free or None in self._flights
        wait = LONG_WAIT if not partial else 0.0 if ahead else SHORT_WAIT
        for leader, partitions in free.items():
            if earlier := self._flights.get(leader):
                if leader is None or earlier.wait < LONG_WAIT:
                    continue
                earlier.task.cancel()  # A partition has moved to this leader, and must not wait out a long poll.
                partitions += earlier.partitions
            task = asyncio.create_task(self._fly(leader, partitions, wait))
            task.add_done_callback(lambda _: self._news.set())
            self._flights[leader] = _Flight(task, partitions, wait)

    async def _fly(self, leader: Address | None, partitions: list[Partition], wait: float) -> None:
        try:
            if leader is None:
                await self._brokers.leaders(partitions)
            else:
                await self._fetch(leader, partitions, wait)
        except UnavailableError:
            self._brokers.forget()
            now = time.monotonic()
            if now - min(self._failing_since.setdefault(partition, now) for partition in partitions) > PATIENCE_SECONDS:
                raise
            await asyncio.sleep(RETRY_PAUSE)

    async def _fetch(self, leader: Address, partitions: list[Partition], wait: float) -> None:
        random.shuffle(partitions)  # A broker fills its response in this order, and none may always be last.
        topics = by_topic({partition: (self._positions[partition], PARTITION_BYTES) for partition in partitions})
        request = FetchRequest(int(wait * 1000), 1, RESPONSE_BYTES, READ_COMMITTED, topics)
        response = await self._brokers.send(leader, request, wait)
        codes.check(getattr(response, "error_code", 0), f"read topic {partitions[0].topic}")
        for partition, (code, _, end, _, aborted, *_, data) in by_partition(response.topics):
            if code == codes.OFFSET_OUT_OF_RANGE:
                self._out_of_range.add(partition)
            elif code:
                codes.check(code, f"read topic {partition.topic}")
            elif data:
                unpacker = Unpacker(partition, data, aborted or (), self._positions[partition], end)
                if unpacker.has_more():
                    self._held[partition] = unpacker
            self._failing_since.pop(partition, None)
