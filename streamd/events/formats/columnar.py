"""Sorts Avro and Protobuf records by schema, and decodes each sort into columns with one call.

A record goes this way if its schema allows, whatever else is in its batch. One that the library refuses is left for
the parser of single records, which tells why.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamd.compiled import Floats, Ints
from streamd.events.batch import Records
from streamd.events.fields.paths import Steps
from streamd.events.formats.framing import Schemas, frame_size
from streamd.events.formats.reader import BadRecordError, Columns, NoColumnsError, Wanted, readable
from streamd.events.rows.plain import Rows
from streamd.events.rows.table import TableRows
from streamd.events.values.columns import Column

_FRAMES_KEPT = 256


class ColumnReader:
    def __init__(self, schemas: Schemas, wanted: Iterable[Steps]) -> None:
        self._schemas, self._wanted = schemas, Wanted(frozenset(wanted))
        self._columns_for = lru_cache(_FRAMES_KEPT)(self._make_columns)

    def read(self, records: Records) -> list[tuple[Rows, Ints]]:
        """Tables, each with the records that its rows are."""
        (values, places), tables = readable(records), []
        for frame, chosen in self._sort(values).items():
            if columns := self._columns_for(frame):
                payloads = pc.binary_replace_slice(_take(values, chosen), 0, len(frame), b"")
                if found := _parse_all_but_bad(columns, payloads):
                    tables.append((found[0], places[chosen[found[1]]]))
        return tables

    def _sort(self, values: pa.Array) -> dict[bytes, Ints]:
        """The records of each frame. As a rule nearly all have the first's, and those are found with one call."""
        left, frames = np.arange(len(values)), {}
        if len(left) and (first := self._frame(values[0].as_py())):
            same = pc.starts_with(values, first)
            if not same.false_count:
                return {first: left}
            frames[first], left = left[np.array(same)], left[~np.array(same)]
        others = defaultdict(list)
        for record, value in zip(left.tolist(), _take(values, left).to_pylist(), strict=True):
            if frame := self._frame(value):
                others[frame].append(record)
        return frames | {frame: np.array(chosen) for frame, chosen in others.items()}

    def _frame(self, value: bytes) -> bytes:
        """All that comes before the fields; nothing if the record's schema is not known."""
        with suppress(BadRecordError):
            if size := frame_size(value):
                return value[: size + self._schemas.parser(value).lead_size(value[size:])]
        return b""

    def _make_columns(self, frame: bytes) -> Columns | None:
        try:
            return self._schemas.parser(frame).columns(frame[frame_size(frame) :], self._wanted)
        except (NoColumnsError, BadRecordError):
            return None


def _take(values: pa.Array, rows: Sequence[int] | Ints) -> pa.Array:
    return values if len(rows) == len(values) else values.take(rows)


def _parse_all_but_bad(columns: Columns, payloads: pa.Array) -> tuple[Rows, Ints] | None:
    """The rows, and which payloads they are."""
    kept = np.arange(len(payloads))
    try:
        table, sound = columns.parse(payloads)
    except ValueError:
        if not len(kept := np.delete(kept, columns.refused(payloads))):
            return None
        table, sound = columns.parse(payloads.take(kept))
    rows = _ConvertedRows(TableRows(table), columns)
    return (rows, kept) if sound.all() else (rows.take(np.flatnonzero(sound)), kept[sound])


class _ConvertedRows(Rows):
    def __init__(self, plain: TableRows, columns: Columns) -> None:
        self._plain, self._columns = plain, columns

    def __len__(self) -> int:
        return len(self._plain)

    def take(self, rows: Ints) -> Self:
        return type(self)(self._plain.take(rows), self._columns)

    def numbers(self, fields: Sequence[Steps]) -> Floats:
        plain = self._columns.conversions.keys().isdisjoint(fields) and all(len(steps) == 1 for steps in fields)
        return self._plain.numbers(fields) if plain else super().numbers(fields)

    def column(self, steps: Steps) -> Column:
        conversions = self._columns.conversions
        if steps in conversions:
            return conversions[steps](self._plain.stored(steps))
        if conversions and any(steps[:depth] in conversions for depth in range(len(steps))):
            return pa.nulls(len(self))  # a value has no fields, though a message stands for it
        return self._plain.column(steps)
