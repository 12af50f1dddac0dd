"""Follows the alerts topic from its beginning, through outages, retention, new partitions and being made again."""

from collections.abc import AsyncIterator

from streamd.errors import UnavailableError
from streamd.log.protocol import Bounds, Fetched, Log, Partition, Reader, partitions_of
from streamd.log.scan import read_known


class Follower:
    """After an `UnavailableError`, call `close`; after a `survey`, reading goes on from where it was."""

    def __init__(self, log: Log, topic: str) -> None:
        self._log, self._topic = log, topic
        self._reader: Reader | None = None
        self.topic_id: str | None = None
        self.positions: dict[Partition, int] = {}

    async def survey(self) -> dict[Partition, Bounds]:
        """Take a fresh look at the topic, and be ready to read all of it."""
        if not (partitions := await partitions_of(self._log, self._topic)):
            raise UnavailableError(f"the topic {self._topic} does not exist")
        topic_id = await self._log.topic_id(self._topic)
        bounds = await self._log.bounds(partitions)
        known = self.positions if topic_id == self.topic_id else {}
        positions = {p: known[p] if start <= known.get(p, -1) <= end else start for p, (start, end) in bounds.items()}
        if self._reader is None or positions != self.positions:
            self._reader = self._reader or await self._log.reader()
            self._reader.seek(positions)
        self.topic_id, self.positions = topic_id, positions
        return bounds

    async def read(self, timeout: float) -> AsyncIterator[Fetched]:
        """What has arrived. It counts as read once the caller asks for more."""
        assert self._reader
        for fetched in await self._reader.read(timeout):
            yield fetched
            self.positions[fetched.partition] = fetched.position

    async def to_end(self, bounds: dict[Partition, Bounds]) -> AsyncIterator[Fetched]:
        assert self._reader
        while not self.has_reached(bounds):
            for fetched in await read_known(self._reader, self._topic):
                yield fetched
                self.positions[fetched.partition] = fetched.position

    def has_reached(self, bounds: dict[Partition, Bounds]) -> bool:
        return all(self.positions.get(partition, span.end) >= span.end for partition, span in bounds.items())

    async def close(self) -> None:
        reader, self._reader = self._reader, None
        if reader:
            await reader.close()
