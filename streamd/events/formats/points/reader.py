"""A reader that takes many records at once, each of which may hold many points."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamd.compiled import Flags, Ints
from streamd.events import limits
from streamd.events.blobs import as_array, bounds
from streamd.events.formats.points.rows import PointRows
from streamd.events.formats.reader import BadRecordError, Reader
from streamd.events.rows.room import Room

_PARSED_BYTES = 16
"""About the most that a byte of a record comes to in a parser's arrays."""


class Points(NamedTuple):
    rows: PointRows
    record: Ints
    """Of each row, in rising order."""
    sound: Flags
    """Nothing may be read of any other row."""
    shared: Ints
    """For each record, the bytes that it gains if each of its points has a copy of what they share."""
    refused: dict[int, str]
    """Why records are bad as a whole."""


class PointReader(Reader):
    example: bytes
    unsound = ""
    """What is wrong with a point that is not sound."""

    @abstractmethod
    def _parse(self, values: pa.LargeBinaryArray) -> Points: ...

    def read_all(self, values: pa.LargeBinaryArray, room: Room | None = None) -> Points:
        """Of values that are not null. A refused record has no rows."""
        if room:
            sizes = np.diff(bounds(values))
            replace(room).spend_each(0, np.zeros_like(sizes), _PARSED_BYTES * sizes)
        rows, record, sound, shared, refused = self._parse(values)
        counts = np.bincount(record, minlength=len(values))
        for amounts, limit, reason in (
            (shared, limits.EXPANDED_BYTES, limits.TOO_LARGE_EXPANDED),
            (counts, limits.EVENTS_PER_RECORD, limits.TOO_MANY_EVENTS),
        ):
            refused |= dict.fromkeys(np.flatnonzero(amounts > limit).tolist(), reason)
        if refused:
            counts[list(refused)] = shared[list(refused)] = 0
            kept = np.flatnonzero(counts[record])
            rows, record, sound = rows.take(kept), record[kept], sound[kept]
        if room:
            room.spend_each(0, counts, shared)
        return Points(rows, record, sound, shared, refused)

    def read(self, value: bytes) -> list[Any]:
        rows, _, sound, _, refused = self.read_all(as_array([value]))
        if refused:
            raise BadRecordError(refused[0])
        events = iter(rows.take(np.flatnonzero(sound)).events())
        return [next(events) if good else BadRecordError(self.unsound) for good in sound.tolist()]

    def sample(self, values: Sequence[bytes], most: int) -> list[dict[str, Any]]:
        """The first sound points."""
        points = self.read_all(as_array(values))
        return points.rows.take(np.flatnonzero(points.sound)[:most]).events()

    def rehearse(self) -> None:
        self.read(self.example)
