"""Arrow tables as events: the rows of a file, or of a record in Arrow's format."""

import functools
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamd.compiled import Floats, Ints
from streamd.events.batch import NO_TIME, Batch, Records
from streamd.events.fields.paths import Index, Steps
from streamd.events.rows.plain import Places, PlainRows, Rows
from streamd.events.schema import RECORD_KEY, Schema
from streamd.events.shaping import Shaper
from streamd.events.values.columns import Column, as_list


def batch_from_table(schema: Schema, table: pa.Table | pa.RecordBatch, offsets: Ints) -> Batch:
    """An event for each row, at the given offsets of partition 0. A column named `$key` stands for the record's key."""
    size = table.num_rows
    offsets = np.asarray(offsets, np.int64)
    records = Records("", [], [], np.zeros(size, np.int64), offsets, np.full(size, NO_TIME, np.int64))
    places = Places(records, np.arange(size), np.zeros(size, np.int64))
    return Shaper(schema).shape(TableRows(table), places, TableRows(table, (RECORD_KEY,)))


class TableRows(Rows):
    """Rows are taken lazily, so that a column that is never read is never copied."""

    def __init__(self, table: pa.Table | pa.RecordBatch, start: Steps = (), rows: Ints | None = None) -> None:
        self._table, self._start, self._rows = table, start, rows

    def __len__(self) -> int:
        return int(self._table.num_rows) if self._rows is None else len(self._rows)

    def take(self, rows: Ints) -> Self:
        return type(self)(self._table, self._start, rows if self._rows is None else self._rows[rows])

    def numbers(self, fields: Sequence[Steps]) -> Floats:
        """With one call, if they are all plain numeric columns."""
        table, names = self._table, [steps[0] for steps in fields if len(self._start + steps) == 1]
        if isinstance(table, pa.RecordBatch) and len(names) == len(fields) and len(table):
            with suppress(KeyError, pa.ArrowException):
                matrix = np.array(table.select(names).to_tensor(null_to_nan=True))
                if matrix.dtype == np.float64:
                    return matrix if self._rows is None else matrix[self._rows]
        return super().numbers(fields)

    def stored(self, steps: Steps) -> pa.Array:
        """A field of nested structs, exactly as the table has it."""
        column = functools.reduce(_member, steps[1:], self._table.column(steps[0]))
        return column if self._rows is None else column.take(self._rows)

    def column(self, steps: Steps) -> Column:
        first, *rest = self._start + steps
        if not (found := self._table.schema.get_all_field_indices(first)):
            return pa.nulls(len(self))
        column = _plain(self._table.column(found[0]))
        for depth, name in enumerate(rest):
            if isinstance(name, Index) or column.type == pa.string():  # a list, or text that may hold JSON
                values = as_list(column if self._rows is None else column.take(self._rows))
                return PlainRows(values).column(tuple(rest[depth:]))
            column = _plain(_member(column, name))
        return column if self._rows is None else column.take(self._rows)


def _plain(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One array, in the plainest layout of its type."""
    if isinstance(column, pa.ChunkedArray):
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_run_end_encoded(column.type):
        column = pc.run_end_decode(column)
    if pa.types.is_large_string(column.type) or pa.types.is_string_view(column.type):
        return column.cast(pa.string())
    return column


def _member(column: pa.Array, name: str) -> pa.Array:
    if pa.types.is_struct(column.type) and (found := column.type.get_all_field_indices(name)):
        return pc.struct_field(column, found[:1])
    if pa.types.is_map(column.type) and column.type.key_type in (pa.string(), pa.large_string()):
        return pc.map_lookup(column, pa.scalar(name, column.type.key_type), "last")
    return pa.nulls(len(column))
