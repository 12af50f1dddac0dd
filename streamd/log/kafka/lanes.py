"""Shares long polls among readers, so that the connections to a broker do not grow with the number of tasks."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from aiokafka.protocol.fetch import FetchRequest

from streamd.log.kafka import codes
from streamd.log.kafka.brokers import Brokers
from streamd.log.kafka.messages import READ_COMMITTED, by_partition, by_topic
from streamd.log.kafka.security import Address
from streamd.log.protocol import Partition

PARTITION_BYTES = 2**20
RESPONSE_BYTES = 16 * 2**20
LANES = 32
"""To one broker. Up to this many readers each have their own."""
LONG_WAIT = 3.0
"""Seconds that a broker holds a fetch with nothing to give. It answers as soon as a record arrives."""
SHORT_WAIT = 0.1
"""For a fetch that leaves partitions out, since they cannot be fetched until it returns."""
_GATHERING = 0.011
"""Seconds for which a broker gathers a steady flow. A batch has a fixed cost, which this trades against delay."""
_LINGER = 0.005
"""Seconds that a lane waits for a reader that it has just answered to ask again."""


class Part(NamedTuple):
    """What a fetch gave for one partition."""

    code: int
    end: int
    aborted: list[tuple[int, int]]
    data: bytes


Parts = dict[Partition, Part]


async def fetch(
    brokers: Brokers, leader: Address, positions: Mapping[Partition, int], wait: float, least_bytes: int = 1
) -> Parts:
    """Waits until there are `least_bytes`. Leaves out the partitions with nothing to tell."""
    partitions = list(positions)
    random.shuffle(partitions)  # A broker fills its response in this order, and none may always be last.
    topics = by_topic({partition: (positions[partition], PARTITION_BYTES) for partition in partitions})
    request = FetchRequest(int(wait * 1000), least_bytes, RESPONSE_BYTES, READ_COMMITTED, topics)
    response = await brokers.send(leader, request, wait)
    codes.check(getattr(response, "error_code", 0), f"read topic {partitions[0].topic}")
    return {
        partition: Part(code, end, aborted or [], data)
        for partition, (code, _, end, _, aborted, *_, data) in by_partition(response.topics)
        if code or data
    }


class _Want(NamedTuple):
    positions: Mapping[Partition, int]
    wait: float
    answer: asyncio.Future[Parts]


class Lane:
    """One poll at a time, for all of its readers that are waiting."""

    def __init__(self, brokers: Brokers, leader: Address) -> None:
        self._brokers, self._leader = brokers, leader
        self.readers: dict[Any, frozenset[Partition]] = {}
        self._wants: dict[Any, _Want] = {}
        self._all_here = asyncio.Event()
        self._polling: asyncio.Task[None] | None = None
        self._flowing = False
        """Whether the last poll found something. If not, the next record is sent at once."""

    async def poll(self, reader: Any, positions: Mapping[Partition, int], wait: float) -> Parts:
        """With `LONG_WAIT`, it returns only once there is something to tell."""
        want = self._wants[reader] = _Want(positions, wait, asyncio.get_running_loop().create_future())
        if len(self._wants) >= len(self.readers):
            self._all_here.set()
        self._polling = self._polling or asyncio.create_task(self._keep_polling())
        try:
            return await want.answer
        finally:
            if self._wants.get(reader) is want:  # cancelled
                del self._wants[reader]
                if not self._wants and self._polling:
                    self._polling.cancel()
                    self._polling = None

    async def _keep_polling(self) -> None:
        while self._wants:
            if len(self._wants) < len(self.readers):
                self._all_here.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LINGER):
                        await self._all_here.wait()
            await self._poll_once(dict(self._wants))
        self._polling = None

    async def _poll_once(self, wants: dict[Any, _Want]) -> None:
        positions = {partition: offset for want in wants.values() for partition, offset in want.positions.items()}
        wait = SHORT_WAIT if len(wants) < len(self.readers) else min(want.wait for want in wants.values())
        until = (_GATHERING, PARTITION_BYTES) if self._flowing else (wait, 1)
        parts, failure = {}, None
        try:
            parts = await fetch(self._brokers, self._leader, positions, *until)
        except Exception as error:
            failure = error
        self._flowing = bool(parts)
        for reader, want in wants.items():
            mine = {partition: parts[partition] for partition in want.positions if partition in parts}
            if (failure or mine or want.wait < LONG_WAIT) and not want.answer.done():
                del self._wants[reader]
                want.answer.set_exception(failure) if failure else want.answer.set_result(mine)


class Lanes:
    def __init__(self, brokers: Brokers) -> None:
        self._brokers = brokers
        self._lanes: defaultdict[Address, list[Lane]] = defaultdict(list)

    def join(self, leader: Address, reader: Any, partitions: Collection[Partition]) -> Lane:
        """The emptiest lane in which no other reads these partitions: a fetch can name each only once."""
        lanes, mine = self._lanes[leader], frozenset(partitions)
        fitting = [lane for lane in lanes if all(map(mine.isdisjoint, lane.readers.values()))]
        lane = min(fitting, key=lambda lane: len(lane.readers), default=None)
        if lane is None or (lane.readers and len(lanes) < LANES):
            lanes.append(lane := Lane(self._brokers, leader))
        lane.readers[reader] = mine
        return lane
