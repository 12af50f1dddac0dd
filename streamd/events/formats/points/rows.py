"""Points as rows. Each has a `name`, a `timestamp`, and the flat objects `tags` and `fields`."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamd.compiled import Floats, Ints
from streamd.events.batch import Records
from streamd.events.blobs import bounds
from streamd.events.fields.paths import Steps
from streamd.events.formats.points.objects import Objects
from streamd.events.formats.reader import Reader, readable
from streamd.events.rows.plain import PlainRows, Rows
from streamd.events.rows.room import Room
from streamd.events.values.columns import Column, as_list

_OBJECTS = ("tags", "fields")
_PARSED_BYTES = 16
"""About the most that a byte of a record comes to in a parser's arrays."""


class PointRows(Rows):
    @abstractmethod
    def objects(self, name: str) -> Objects:
        """Of `tags` or `fields`."""

    @abstractmethod
    def other(self, name: str) -> Column:
        """Any other field."""

    def column(self, steps: Steps) -> Column:
        if steps[0] not in _OBJECTS:
            column, rest = self.other(steps[0]), steps[1:]
        elif len(steps) == 1:
            return self.objects(steps[0]).dicts()
        else:
            column, rest = self.objects(steps[0]).members(steps[1:2]).column(), steps[2:]
        if rest and (isinstance(column, list) or column.null_count < len(self)):  # text may hold JSON
            return PlainRows(as_list(column)).column(rest)
        return column

    def numbers(self, fields: Sequence[Steps]) -> Floats:
        """All at once, if they are members of `fields`."""
        names = list(dict.fromkeys(steps[1] for steps in fields if len(steps) == 2 and steps[0] == "fields"))
        if len(names) < len(fields):
            return super().numbers(fields)
        return self.objects("fields").members(names).numbers().reshape(len(self), len(names))

    def events(self) -> list[dict[str, Any]]:
        names = ("name", *_OBJECTS, "timestamp")
        columns = [as_list(self.column((name,))) for name in names]
        return [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]


class Points(NamedTuple):
    rows: PointRows
    record: Ints
    """Of each row, in rising order."""
    shared: Ints
    """For each record, the bytes that it gains if each of its points has a copy of what they share."""


class PointReader(Reader):
    """`read` is for a record that `read_all` has left: it tells what is wrong with it."""

    example: bytes

    @abstractmethod
    def _parse(self, values: pa.LargeBinaryArray) -> Points:
        """The points of those records in which nothing is wrong."""

    def read_all(self, records: Records, room: Room) -> list[tuple[Rows, Ints]]:
        """As `ColumnReader.read`. A record may have many rows."""
        values, places = readable(records)
        if not len(values):
            return []
        sizes, shared = np.zeros((2, len(records)), np.int64)
        sizes[places] = np.diff(bounds(values))
        replace(room).spend_each(0, np.zeros_like(sizes), _PARSED_BYTES * sizes)
        rows, record, shared[places] = self._parse(values)
        room.spend_each(0, np.bincount(places[record], minlength=len(records)), shared)
        return [(rows, places[record])] if len(record) else []

    def rehearse(self) -> None:
        self.read(self.example)
