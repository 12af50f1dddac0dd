"""Decoding, with results in a form that tests can compare."""

import math

import pyarrow as pa

from streamd.events.decoder import Decoder
from streamd.events.schema import Schema
from tests.harness import records


def decode(events, keys=None, **schema):
    return Decoder(Schema(**schema)).decode(records(events, keys=keys))


def numbers(batch):
    return [[None if math.isnan(value) else value for value in row] for row in batch.events.numbers.tolist()]


def texts(batch, path):
    return batch.events.texts[path].to_pylist()


def reasons(batch):
    return [reject.reason for reject in batch.rejects]


def outcome(*batches):
    """Everything that some batches hold, row by row."""
    rows = []
    for batch in batches:
        events = batch.events
        assert events.numbers.flags.c_contiguous
        assert all(array.flags.writeable for array in (events.numbers, events.time, events.offset, events.index))
        columns = [events.offset, events.index, events.time, *events.quoted.values()]
        columns = [column.tolist() for column in columns] + [numbers(batch), *events.kept.values()]
        columns += [column.to_pylist() for column in (events.key, *events.texts.values()) if column is not None]
        rows += zip(*columns, strict=True)
    rejects = [reject for batch in batches for reject in batch.rejects]
    return rows, rejects, sum(batch.skipped for batch in batches), sum(batch.tombstones for batch in batches)


def as_ipc(table, new=pa.ipc.new_stream, **options):
    sink = pa.BufferOutputStream()
    with new(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()
