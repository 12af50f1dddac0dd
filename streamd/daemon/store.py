"""One task's snapshots, in its partition of the state topic.

The partition is a sequence of claims, chunks and manifests. A writer checks the offset of each append, so it sees
any other writer, and gives up if one has claimed. A manifest counts only if it directly follows its own chunks.
So every manifest that counts was written by the latest claimant of its time, and the last one is the newest.
"""

import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import NamedTuple

import msgspec
import structlog

from streamd.engine import snapshot
from streamd.errors import StreamdError
from streamd.learn.state import State
from streamd.log.protocol import MAX_RECORD_BYTES, Bounds, Log, OutOfRangeError, Partition, Writer, bounds_of
from streamd.log.scan import scan

logger = structlog.get_logger()

_CLAIM, _CHUNK, _MANIFEST = b"claim", b"chunk", b"manifest"


class FencedError(Exception):
    """Another instance has claimed the task."""


class Manifest(msgspec.Struct, frozen=True):
    first: int
    """The offset of the first chunk."""
    chunks: int
    size: int
    saved_at: float
    """Seconds since the epoch."""

    @property
    def offset(self) -> int:
        return self.first + self.chunks


class Stored(NamedTuple):
    manifest: Manifest
    state: State


class Store:
    """Reads snapshots. Anyone may, with no claim."""

    def __init__(self, log: Log, partition: Partition) -> None:
        self.log, self.partition = log, partition

    async def bounds(self) -> Bounds:
        return await bounds_of(self.log, self.partition)

    async def latest(self) -> Stored | None:
        """The newest sound snapshot. None only if there has never been one."""
        while True:
            bounds = await self.bounds()
            try:
                return await self._latest(bounds)
            except (OutOfRangeError, snapshot.CorruptSnapshotError):
                if (await self.bounds()).start == bounds.start:
                    raise
                # The owner trimmed while we read, so there is a newer snapshot.

    async def _latest(self, bounds: Bounds) -> Stored | None:
        existed = bounds.start > 0
        async for manifest in self._manifests(bounds):
            existed = True
            try:
                return Stored(manifest, snapshot.loads(await self._read(manifest, bounds.start)))
            except snapshot.CorruptSnapshotError as error:
                logger.error("passing over a damaged snapshot", topic=self.partition.topic, cause=str(error))
        if existed:
            raise snapshot.CorruptSnapshotError(
                f"{self.partition.topic}[{self.partition.number}] once held a model, and no sound snapshot is left. "
                "Restore one with `streamd state import`, or start afresh with `streamd state reset`"
            )
        return None

    async def _manifests(self, bounds: Bounds) -> AsyncGenerator[Manifest, None]:
        """Newest first. Reading backwards passes over few chunks, however large the snapshots are."""
        end, length = bounds.end, 4
        while end > bounds.start:
            span = Bounds(max(bounds.start, end - length), end)
            found = [(at, value) async for at, key, value in self.records(span) if key == _MANIFEST]
            for offset, value in reversed(found):
                try:
                    manifest = msgspec.json.decode(value, type=Manifest)
                except msgspec.DecodeError as error:
                    raise StreamdError(f"offset {offset} of {self.partition.topic} is no manifest: {error}") from None
                if manifest.offset == offset:
                    yield manifest
            end, length = span.start, 2 * length

    async def _read(self, manifest: Manifest, start: int) -> bytearray:
        data = bytearray()
        async for _, _, chunk in self.records(Bounds(max(manifest.first, start), manifest.offset)):
            data += chunk
        return data

    async def records(self, span: Bounds) -> AsyncGenerator[tuple[int, bytes | None, bytes], None]:
        async with aclosing(scan(self.log, {self.partition: span})) as batches:
            async for batch in batches:
                for offset, key, value in zip(batch.offsets.tolist(), batch.keys, batch.values, strict=True):
                    yield offset, key, value or b""


class Claim:
    """The right to write a task's snapshots, until someone else claims it. One call at a time."""

    def __init__(self, store: Store, writer: Writer) -> None:
        self._store, self._writer = store, writer
        self._next = 0

    async def take(self) -> None:
        self._next = await self._append(_CLAIM, b"{}") + 1

    async def verify(self) -> None:
        """Raise `FencedError` if someone has claimed the task since."""
        await self._pass_others((await self._store.bounds()).end)

    async def write(self, data: memoryview, before_manifest: Callable[[], Awaitable[None]] | None = None) -> Manifest:
        """Append a sealed snapshot. It exists only once `before_manifest` has returned."""
        starts = range(0, len(data), MAX_RECORD_BYTES)
        while True:  # again only if a former owner's last write comes between ours
            manifest = Manifest(self._next, len(starts), len(data), time.time())
            for start in starts:
                await self._append_next(_CHUNK, bytes(data[start : start + MAX_RECORD_BYTES]))
            if before_manifest:
                await before_manifest()
            if await self._append_next(_MANIFEST, msgspec.json.encode(manifest)) == manifest.offset:
                return manifest

    async def _append_next(self, key: bytes, value: bytes) -> int:
        offset = await self._append(key, value)
        await self._pass_others(offset)
        self._next = offset + 1
        return offset

    async def _append(self, key: bytes, value: bytes) -> int:
        return await (await self._writer.append(self._store.partition, [value], [key]))

    async def _pass_others(self, end: int) -> None:
        try:
            keys = {key async for _, key, _ in self._store.records(Bounds(self._next, end))}
        except OutOfRangeError:
            keys = {_CLAIM}  # only a later owner could have trimmed past our last write
        if _CLAIM in keys or end < self._next:
            raise FencedError("another instance has taken the task")
        self._next = end
